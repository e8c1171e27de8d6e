"""A wheel that pip builds from a git URL installs every file, and runs from an empty folder."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.backends import free_port
from tests.installing import enter_new_environment, is_installed_in
from tests.processes import Process, run
from tests.serving import connect
from tests.tiny import BOATS, CATS

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """pip builds a wheel from the git URL, so this is a test of both."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield install(tmp_path_factory.mktemp("install"), monkeypatch)


def install(tmp_path, monkeypatch):
    source, home = tmp_path / "source", tmp_path / "venv"
    for name in ("app", "migrations", "workers"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    enter_new_environment(home, monkeypatch)
    git = ["git", "-C", source, "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *arguments).check_returncode()
    run("pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{source.as_uri()}").check_returncode()
    run("pip", "install", "--ignore-installed", "--no-deps", *tmp_path.glob("*.whl")).check_returncode()
    shutil.rmtree(source)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    assert is_installed_in(home)
    return home


def test_every_file_of_the_package_is_installed(installed):
    def files(package):
        return {one.relative_to(package) for one in package.rglob("*.*") if one.suffix != ".pyc"}

    assert files(next(installed.glob("lib/*/site-packages/trimtab"))) == files(ROOT / "app/trimtab")


def test_it_serves_starters_pages_and_an_upload(tiny_gpt2, installed, tmp_path):
    port = free_port()
    (file := tmp_path / "cats.json").write_text(json.dumps({"positives": CATS, "negatives": BOATS}))
    settings = {"model": tiny_gpt2, "data_dir": tmp_path / "data", "calibration_samples": 1}
    with Process("trimtab", "serve", "--port", str(port), **settings) as server, connect(port) as client:
        server.until(lambda: "Ranked football@1" in server.log and "Uvicorn running" in server.log)
        assert "cats@1 is ready" in run("trimtab", "learn", "cats", file, url=client.base_url).stdout
        assert (
            len(
                {
                    client.generate(*steering)["choices"][0]["text"]
                    for steering in ([], ["cats"], ["football"])
                }
            )
            == 3
        )
        links = set(re.findall(r'(?:src|href)="([^"#]+)"', client.get("/").text + client.get("/docs").text))
        assert [client.get(link).status_code for link in links] == [200] * 9
