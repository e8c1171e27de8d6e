"""The `trimtab` command, as real processes."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.driving import eventually
from tests.serving import connect
from tests.tiny import BOATS, CATS

TRIMTAB = Path(sys.executable).with_name("trimtab")


def environment(**settings):
    return os.environ | {f"TRIMTAB_{name.upper()}": str(value) for name, value in settings.items()}


def run(*arguments, **settings):
    return subprocess.run(arguments, env=environment(**settings), capture_output=True, text=True, timeout=120)


@contextmanager
def server(**settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listening():
        assert process.poll() is None
        with suppress(httpx.ConnectError):
            return client.get("/health/ready").is_success

    command = [TRIMTAB, "serve", "--port", str(port)]
    with subprocess.Popen(command, env=environment(**settings)) as process, connect(port) as client:
        try:
            eventually(listening, seconds=120)
            yield process, client
        finally:
            process.kill()


def test_help_loads_no_torch():
    result = run(sys.executable, "-X", "importtime", TRIMTAB, "--help")
    assert "serve" in result.stdout
    assert "trimtab.settings" in result.stderr
    assert "torch" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["--port", "0"], {"dtype": "half"}, "TRIMTAB_DTYPE"),
        (["--host", "0.0.0.0"], {}, "loopback only"),
        (["--port", "0"], {"model": "/no/such/folder"}, "/no/such/folder"),
    ],
)
def test_a_bad_start_says_why_without_a_traceback(tmp_path, arguments, settings, cause):
    result = run(TRIMTAB, "serve", *arguments, data_dir=tmp_path, **settings)
    assert (result.returncode, cause in result.stderr, "Traceback" in result.stderr) == (1, True, False)


def test_a_port_in_use_is_reported_before_the_model_loads(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run(TRIMTAB, "serve", "--port", str(taken.getsockname()[1]), data_dir=tmp_path)
    assert (result.returncode, "--port" in result.stderr, "Loading" in result.stderr) == (1, True, False)


def test_migrate_makes_the_database(tmp_path):
    assert run(TRIMTAB, "migrate", data_dir=tmp_path / "new").returncode == 0
    with closing(sqlite3.connect(tmp_path / "new" / "trimtab.db")) as database:
        assert database.execute("SELECT count(*) FROM versions").fetchone() == (0,)


def test_an_upload_is_finished_after_a_kill_and_after_a_clean_stop(tiny_gpt2, tmp_path):
    settings = {"model": tiny_gpt2, "data_dir": tmp_path, "starters": False, "device": "cpu"}
    long = [f"{number} " + "zq" * 120 for number in range(1000)]

    def job():
        with closing(sqlite3.connect(tmp_path / "trimtab.db")) as database:
            return database.execute("SELECT status, crashes FROM jobs WHERE id = 2").fetchone()

    with server(**settings) as (process, client):
        client.learn("cats", CATS)
        before = client.generate("cats")
        client.post("/concepts", json={"name": "long", "positives": long, "negatives": BOATS})
        eventually(lambda: job() == ("running", 0))
    assert job() == ("running", 0)

    with server(**settings) as (process, client):
        eventually(lambda: job() == ("running", 1))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert job() == ("queued", 1)

    with server(**settings) as (process, client):
        assert client.ok("GET", "/concepts/long?wait=120")["status"] == "ready"
        assert client.generate("cats") == before
