"""The `trimtab` command in processes of its own."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx

from tests.backends import free_port
from tests.driving import eventually
from tests.serving import connect
from tests.tiny import reader_folder
from trimtab.cli import app

TRIMTAB = Path(sys.executable).with_name("trimtab")
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "trimtab.api.server",
        *(f"transformers.models.{one}.modeling_{one}" for one in ("gpt2", "bert")),
        __name__,
    ]
)


def environment(**settings):
    settings = {"reader": reader_folder(), "base_classifier": "none"} | settings
    return os.environ | {f"TRIMTAB_{name.upper()}": str(value) for name, value in settings.items()}


def run(*arguments, **settings):
    return subprocess.run(arguments, env=environment(**settings), capture_output=True, text=True, timeout=120)


def run_forked(*arguments, **settings):
    """`run` for the `trimtab` command, without its imports. Both of its outputs are in `stderr`."""
    with Forked(TRIMTAB, *arguments, **settings) as command:
        return subprocess.CompletedProcess(arguments, command.process.wait(120), stderr=command.log)


class Fork(_FORKS.Process):
    """The `trimtab` command, forked from a process that has made its imports, which take ten seconds.

    It has the methods of `Popen` that the tests use.
    """

    def __init__(self, command, *, env, stdout, stderr):
        super().__init__()
        self._command, self._environment, self._files = command, env, (stdout.name, stderr.name)
        self.start()

    def run(self):
        os.environ.clear()
        os.environ.update(self._environment)
        for descriptor, name in enumerate(self._files, 1):
            os.dup2(os.open(name, os.O_WRONLY | os.O_APPEND), descriptor)
        app(self._command[1:])

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        return self.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)


class Process:
    """Starts at once, so that several can load side by side. Leaving `with` kills it."""

    start = subprocess.Popen

    def __init__(self, *command, **settings):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self.process = self.start(command, env=environment(**settings), stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.log[-3000:])
        self._folder.cleanup()

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    @property
    def events(self):
        return [json.loads(line) for line in self.log.splitlines(keepends=True) if line.endswith("\n")]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def until(self, condition):
        def held():
            assert self.process.poll() is None, self.log
            return condition()

        eventually(held, seconds=180, pause=0.05)
        return self


class Forked(Process):
    start = Fork


class WorkerProcess(Forked):
    def __init__(self, **settings):
        super().__init__(TRIMTAB, "worker", **settings)

    def ready(self):
        return self.until(lambda: "Waiting for jobs" in self.log)


class ServerProcess(Forked):
    def __init__(self, **settings):
        port = free_port()
        super().__init__(TRIMTAB, "serve", "--port", str(port), **settings)
        self.client = connect(port)

    def __exit__(self, *outcome):
        self.client.close()
        super().__exit__(*outcome)

    def ready(self):
        def answers():
            with suppress(httpx.ConnectError):
                return self.client.get("/health/ready").is_success

        return self.until(answers)
