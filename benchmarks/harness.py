"""A real server in its own process."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np

GPT2 = "openai-community/gpt2"
TOKENS = 64
"""Of each answer, where speed is measured."""


def add_model(parser, model=GPT2):
    parser.add_argument("--model", default=model)
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16", "int8"])


def arguments(description, *folders, keep=False, model=GPT2, parts=()):
    """`parts` are functions. The result's `parts` has those that the command names, or else all."""
    from trimtab.settings import DEFAULT_READER  # not above: a bare GPU host has no pydantic

    parser = argparse.ArgumentParser(description=description)
    add_model(parser, model)
    parser.add_argument("--reader", default=DEFAULT_READER)
    if by_name := {part.__name__: part for part in parts}:
        parser.add_argument("--only", nargs="+", choices=by_name, metavar="PART", help=", ".join(by_name))
    for folder in folders:
        parser.add_argument(f"--{folder}", type=Path, required=True, metavar="DIR")
    if keep:
        parser.add_argument(
            "--keep", type=Path, metavar="DIR", help="Keep the concepts here, for another run"
        )
    options = parser.parse_args()
    options.parts = [by_name[name] for name in getattr(options, "only", None) or by_name]
    return options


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
        return concept

    def wait_for_ranking(self, reference):
        """Until its experts can be used, which is before it is ready."""
        while (concept := self.call("GET", f"/concepts/{reference}"))["max_k"] is None:
            if concept["status"] == "failed":
                raise RuntimeError(f"{reference} failed: {concept['error']}")
            time.sleep(0.25)

    def learn(self, upload):
        concept = self.call("POST", "/concepts", upload)
        return self.wait_for(f"{concept['name']}@{concept['version']}")

    def findings(self, texts, concepts, **fields):
        """For each of some versions, its finding for each text."""
        found = {f"{concept['name']}@{concept['version']}": [] for concept in concepts}
        for start in range(0, len(texts), 250):
            for first in range(0, len(found), 32):
                body = {"texts": texts[start : start + 250], "concepts": list(found)[first : first + 32]}
                for result in self.call("POST", "/detect", body | fields)["results"]:
                    for reference, finding in result.items():
                        found[reference].append(finding)
        return list(found.values())

    def scores(self, texts, concepts):
        return np.array([[one["score"] for one in its] for its in self.findings(texts, concepts)])

    def describe(self):
        return "{model}, with the reader {reader}, on {device} in {dtype}".format(**self.call("GET", "/info"))


@contextmanager
def serve(options, *, starters, **limits):
    """`trimtab serve` with default limits but for those given, on an empty database unless one is kept."""
    port = _free_port()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        data_dir = getattr(options, "keep", None) or folder
        settings = {
            "model": options.model,
            "dtype": options.dtype,
            "data_dir": data_dir,
            "starters": starters,
        } | ({"reader": options.reader} if "reader" in vars(options) else {})
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TRIMTAB_")}
        environment |= {f"TRIMTAB_{name.upper()}": str(value) for name, value in (settings | limits).items()}
        # None are kept, since httpx can close an idle connection just as another thread takes it.
        pool = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        command = [Path(sys.executable).with_name("trimtab"), "serve", "--port", str(port)]
        with (
            subprocess.Popen(command, env=environment, stderr=log) as process,
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False, limits=pool
            ) as client,
        ):
            try:
                while not _answers(client, "/health/ready"):
                    if process.poll() is not None:
                        log.seek(0)
                        raise RuntimeError(f"The server did not start:\n{log.read()}")
                    time.sleep(0.1)
                yield Server(client, process.pid)
            finally:
                process.terminate()


@contextmanager
def other_server(command, **environment):
    """Run llama.cpp's server or vLLM's, and give its address."""
    url = f"http://127.0.0.1:{(port := _free_port())}"
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log) as process,
        httpx.Client(base_url=url, timeout=None, trust_env=False) as client,
    ):
        try:
            while not _answers(client, "/health"):
                if process.poll() is not None:
                    raise RuntimeError(f"{command[0]} did not start")
                time.sleep(0.5)
            yield url
        except Exception as error:
            log.seek(0)
            error.add_note(f"The end of {command[0]}'s log:\n{log.read()[-10_000:]}")
            raise
        finally:
            process.terminate()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _answers(client, path):
    try:
        return client.get(path).is_success
    except httpx.ConnectError:
        return False
