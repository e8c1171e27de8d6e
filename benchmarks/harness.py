"""A real server in its own process, and the paper's data."""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx


def arguments(description, *folders):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16"])
    for folder in folders:
        parser.add_argument(f"--{folder}", type=Path, required=True, metavar="DIR")
    return parser.parse_args()


def read_concept(data, name):
    """The body of an upload, from one of the authors' files."""
    sentences = json.loads((data / "selfcond" / f"{name}.json").read_text(encoding="utf-8"))["sentences"]
    return {"name": name, "positives": sentences["positive"], "negatives": sentences["negative"]}


@dataclass(frozen=True)
class Server:
    client: httpx.Client
    pid: int

    def call(self, method, path, body=None):
        return self.client.request(method, path, json=body).raise_for_status().json()

    def wait_for(self, reference):
        concept = self.call("GET", f"/concepts/{reference}?wait=3600")
        if concept["status"] != "ready":
            raise RuntimeError(f"{reference} is {concept['status']}: {concept['error']}")

    def learn(self, upload):
        concept = self.call("POST", "/concepts", upload)
        self.wait_for(f"{concept['name']}@{concept['version']}")

    def describe(self):
        return "{model} on {device} in {dtype}".format(**self.call("GET", "/info"))

    def peak_gigabytes(self):
        """The kernel's own high-water mark of resident memory. Linux only."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 / 1e9


@contextmanager
def serve(options, *, starters):
    """`trimtab serve` with default limits, on an empty database."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        settings = {"MODEL": options.model, "DTYPE": options.dtype, "DATA_DIR": folder, "STARTERS": starters}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TRIMTAB_")}
        environment |= {f"TRIMTAB_{name}": str(value) for name, value in settings.items()}
        command = [Path(sys.executable).with_name("trimtab"), "serve", "--port", str(port)]
        with (
            subprocess.Popen(command, env=environment, stderr=log) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as client,
        ):
            try:
                while not _answers(client):
                    if process.poll() is not None:
                        log.seek(0)
                        raise RuntimeError(f"The server did not start:\n{log.read()}")
                    time.sleep(0.1)
                yield Server(client, process.pid)
            finally:
                process.terminate()


def _answers(client):
    try:
        return client.get("/health/ready").is_success
    except httpx.ConnectError:
        return False
