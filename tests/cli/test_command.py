"""The `trimtab` command, as real processes."""

import signal
import socket
import sqlite3
import sys
from contextlib import closing

import pytest
from typer.testing import CliRunner

from tests.driving import eventually
from tests.processes import TRIMTAB, ServerProcess, run, run_forked
from tests.tiny import BOATS, CATS
from trimtab.cli import app


@pytest.mark.parametrize(("arguments", "said"), [(["--help"], "serve"), (["keys", "create", "one"], "")])
def test_help_and_keys_load_no_torch(arguments, said, tmp_path):
    result = run(sys.executable, "-X", "importtime", TRIMTAB, *arguments, data_dir=tmp_path)
    assert (result.returncode, said in result.stdout) == (0, True)
    assert "trimtab.settings" in result.stderr
    assert "torch" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["serve", "--port", "0"], {"dtype": "half"}, "TRIMTAB_DTYPE"),
        (["serve", "--host", "0.0.0.0"], {}, "trimtab keys create"),
        (["serve", "--port", "0"], {"model": "/no/such/folder"}, "/no/such/folder"),
        (["worker"], {}, "TRIMTAB_REDIS_URL"),
    ],
)
def test_a_bad_start_says_why_without_a_traceback(tmp_path, arguments, settings, cause):
    result = run_forked(*arguments, data_dir=tmp_path, **settings)
    assert (result.returncode, cause in result.stderr, "Traceback" in result.stderr) == (1, True, False)


def test_a_port_in_use_is_reported_before_the_model_loads(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run(TRIMTAB, "serve", "--port", str(taken.getsockname()[1]), data_dir=tmp_path)
    assert (result.returncode, "--port" in result.stderr, "Loading" in result.stderr) == (1, True, False)


def test_migrate_makes_the_database(tmp_path):
    assert run_forked("migrate", data_dir=tmp_path / "new").returncode == 0
    with closing(sqlite3.connect(tmp_path / "new" / "trimtab.db")) as database:
        assert database.execute("SELECT count(*) FROM versions").fetchone() == (0,)


def test_keys_are_made_listed_and_revoked_and_only_their_hashes_are_stored(tmp_path):
    def keys(*arguments):
        return CliRunner().invoke(app, ["keys", *arguments], env={"TRIMTAB_DATA_DIR": str(tmp_path)})

    (secret,) = keys("create", "backend", "--scope", "manage").stdout.split()
    for refused, cause in (
        (("create", "backend"), "Revoke it"),
        (("revoke", "x"), "No key"),
        (("create", "a b"), "name"),
    ):
        result = keys(*refused)
        assert (result.exit_code, result.stdout, cause in result.stderr) == (1, "", True)
    assert keys("revoke", "backend").exit_code == 0
    assert keys("create", "backend").stdout.strip() != secret
    old, new = keys("list").stdout.splitlines()
    assert (old.split()[:2], "revoked" in old) == (["backend", "manage"], True)
    assert (new.split()[:2], "in use" in new) == (["backend", "use"], True)
    assert not any(secret[-20:].encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_an_upload_is_finished_after_a_kill_and_after_a_clean_stop(tiny_gpt2, tmp_path):
    settings = {"model": tiny_gpt2, "data_dir": tmp_path, "starters": False, "device": "cpu"}
    long = [f"{number} " + "zq" * 120 for number in range(1000)]

    def job():
        with closing(sqlite3.connect(tmp_path / "trimtab.db")) as database:
            return database.execute("SELECT status, crashes FROM jobs WHERE id = 2").fetchone()

    with ServerProcess(**settings) as server:
        client = server.ready().client
        client.learn("cats", CATS)
        before = client.generate("cats")
        client.post("/concepts", json={"name": "long", "positives": long, "negatives": BOATS})
        eventually(lambda: job() == ("running", 0))
    assert job() == ("running", 0)

    with ServerProcess(**settings) as server:
        server.ready().until(lambda: job() == ("running", 1))
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
    assert job() == ("queued", 1)

    with ServerProcess(**settings) as server:
        client = server.ready().client
        assert client.ok("GET", "/concepts/long?wait=120")["status"] == "ready"
        assert client.generate("cats") == before
