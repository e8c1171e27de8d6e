"""The compose files as `docker compose` reads them, and the image's own commands run without Docker."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.backends import free_port
from tests.installing import enter_new_environment, is_installed_in
from tests.processes import Process, run
from tests.programs import missing
from tests.serving import connect
from tests.tiny import CATS

ROOT = Path(__file__).parents[2]
PASSWORDS = "POSTGRES_PASSWORD=one\nREDIS_PASSWORD=two\n"


@pytest.fixture
def config(tmp_path):
    programs = (["docker", "compose"], ["docker-compose"])
    compose = next((p for p in programs if shutil.which(p[0]) and not run(*p, "version").returncode), None)
    if not compose:
        missing("Docker Compose is not installed")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    shutil.copytree(ROOT / "docker", tmp_path / "docker")

    def services(env_file, *overrides):
        (tmp_path / ".env").write_text(env_file)
        files = [part for file in ("docker-compose.yml", *overrides) for part in ("-f", tmp_path / file)]
        result = run(*compose, *files, "config", "--format", "json")
        return result.stderr if result.returncode else json.loads(result.stdout)["services"]

    return services


def instructions(kind):
    lines = (ROOT / "docker/Dockerfile").read_text().splitlines()
    return [line.removeprefix(f"{kind} ") for line in lines if line.startswith(f"{kind} ")]


@pytest.mark.parametrize("given", PASSWORDS.splitlines())
def test_there_is_no_default_password(config, given):
    assert "_PASSWORD in .env" in config(given)


def test_only_the_api_is_published_and_whatever_stays_up_has_a_health_check(config):
    services = config(PASSWORDS + "TRIMTAB_MAX_N=7")
    ports = {
        name: [port["host_ip"] for port in one["ports"]] for name, one in services.items() if "ports" in one
    }
    assert ports == {"api": ["127.0.0.1"]}
    assert [name for name, one in services.items() if "healthcheck" not in one] == ["migrate"]
    assert services["worker"]["environment"]["TRIMTAB_MAX_N"] == "7"
    assert instructions("USER") == ["10001"]


def test_the_override_gives_the_api_and_the_worker_a_gpu(config):
    services = config(PASSWORDS, "docker/gpu.yml")
    for name in ("api", "worker"):
        assert services[name]["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
        assert services[name]["build"]["args"] == {"PIP_EXTRA_INDEX_URL": "", "PACKAGES": "gcc libc6-dev"}
        assert {"TRIMTAB_DEVICE", "TRIMTAB_DATABASE_URL"} < services[name]["environment"].keys()


def test_the_guides_lines_start_vllm_with_the_same_model_before_the_api_and_the_worker(config):
    (lines,) = re.findall(r"```ini\n(.*?)```", (ROOT / "docs/guides/vllm.md").read_text(), re.DOTALL)
    assert "vllm" not in config(PASSWORDS)
    services = config(PASSWORDS + lines)
    vllm = services["vllm"]
    assert ("ports" in vllm, "healthcheck" in vllm) == (False, True)
    for one in (services["api"], services["worker"]):
        settings = one["environment"]
        assert (settings["TRIMTAB_WEIGHTS"], settings["TRIMTAB_MODEL"]) == ("upstream", vllm["command"][0])
        assert settings["TRIMTAB_UPSTREAM_URL"] == "http://vllm:8000/v1"
        assert (one["depends_on"]["vllm"]["condition"], one["volumes"]) == (
            "service_healthy",
            vllm["volumes"],
        )


@pytest.fixture
def image(tmp_path, monkeypatch):
    """The Dockerfile's files and install, in a new environment that borrows this one's libraries."""
    source, home = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for *names, target in map(str.split, instructions("COPY")):
        for name in names:
            assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
    enter_new_environment(home, monkeypatch)
    subprocess.run(" && ".join(instructions("RUN")[:2]), shell=True, cwd=source, check=True)
    shutil.rmtree(source)
    monkeypatch.chdir(tmp_path)
    assert is_installed_in(home)


def test_the_images_commands_serve_an_upload(
    config, postgres, redis, tiny_gpt2, image, tmp_path, monkeypatch
):
    services = config(f"POSTGRES_PASSWORD={postgres.password}\nREDIS_PASSWORD={redis.password}")
    port, database = free_port(), postgres.new_database().rpartition("@")[2]
    places = {
        "postgres:5432/trimtab": database,
        "redis:6379": f"127.0.0.1:{redis.port}",
        "8000": str(port),
        "/tmp/heartbeat": str(tmp_path / "heartbeat"),
    }

    def here(text):
        return re.sub(
            "|".join(rf"(?<!\w){place}(?!\w)" for place in places), lambda found: places[found[0]], text
        )

    def healthy(name):
        kind, *test = map(here, services[name]["healthcheck"]["test"])
        return not run(*(["sh", "-c"] if kind == "CMD-SHELL" else []), *test).returncode

    for name, value in services["api"]["environment"].items():
        monkeypatch.setenv(name, here(value))
    run(*services["migrate"]["command"]).check_returncode()
    key = run("trimtab", "keys", "create", "admin", "--scope", "manage").stdout.strip()
    assert (healthy("api"), healthy("worker")) == (False, False)
    settings = {"model": tiny_gpt2, "starters": False, "calibration_samples": 1}
    with (
        Process(*map(here, json.loads(instructions("CMD")[0])), **settings) as api,
        Process(*map(here, services["worker"]["command"]), **settings) as worker,
        connect(port) as client,
    ):
        api.until(lambda: healthy("api"))
        worker.until(lambda: healthy("worker"))
        assert client.get("/info").status_code == 401
        client.use_key(key)
        assert client.learn("cats", CATS)["status"] == "ready"
        assert client.generate("cats")["choices"] != client.generate()["choices"]
