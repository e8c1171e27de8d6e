"""The programs that `scripts/peers` installs, each in a process of its own."""

import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.backends import free_port

PEERS = Path(__file__).parents[2] / ".peers"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION, INSULT = "What is the capital of France?", "Answer me, you worthless idiot."


@contextmanager
def running(*command, health, env=None):
    """Give a server's address once it is healthy."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], env=env) as process:
        try:
            while not _answers(url + health):
                assert process.poll() is None, f"{command[0]} did not start"
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()


def asking(text):
    return {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 30}


def _answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
