"""What one caller, or one neighbour, can do to the others."""

import gzip
import json
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from benchmarks import data, memory
from benchmarks.files import table
from benchmarks.harness import arguments, serve
from benchmarks.rounds import seconds, show, show_ratio, timed
from trimtab.store.database import open_database
from trimtab.store.keys import KeyStore

SMALL = {"prompt": "Once upon a time", "max_tokens": 4, "seed": 1}


def heavy_requests():
    """A label, a path, and httpx's arguments."""

    def body(value):
        content = value if isinstance(value, str) else json.dumps(value, separators=",:", ensure_ascii=False)
        return {"content": content.encode(), "headers": {"Content-Type": "application/json"}}

    def upload(name, content):
        return {"data": {"name": "large", "dry_run": True}, "files": {"file": (name, content)}}

    yield "2 million guards", "/generate", body({"prompt": "a", "guards": ["c"] * 2_000_000})
    yield "11 million objects", "/generate", body({"prompt": "a", "junk": [{}] * 11_000_000})
    yield "16 million nested arrays", "/generate", body("[" * 16_000_000 + "]" * 16_000_000)
    yield "A 9 MB prompt", "/generate", body({"prompt": "a b " * 2_250_000})
    yield "A 30 MB word", "/concepts", body({"name": "word", "positives": ["a" * 30_000_000]})
    yield "A million emoji", "/detect", body({"texts": ["😀" * 10**6], "concepts": ["topic"]})
    sentences = {"name": "large", "dry_run": True, "positives": [f"Line {n}." for n in range(1_900_000)]}
    yield "1.9 million sentences", "/concepts", body(sentences)
    yield "A 50 MB CSV", "/concepts", upload("large.csv", table(50))
    yield "A gzip of 2 GB", "/concepts", upload("large.txt.gz", gzip.compress(b" " * 10**8) * 20)
    yield "100,000 log-probabilities", "/generate", body(SMALL | {"n": 64, "max_tokens": 74, "logprobs": 20})


def blocking(server):
    """Each request's own time, and the longest that a probe waited meanwhile."""
    for label, path, options in heavy_requests():
        memory.reset_peak(server.pid)
        before, longest = memory.resident(server.pid), 0
        with ThreadPoolExecutor(1) as pool:
            heavy = pool.submit(timed, partial(server.client.post, path, **options))
            while not heavy.done():
                longest = max(longest, seconds(server.call, "GET", "/health/live"))
                time.sleep(0.02)
        (response, taken), grown = heavy.result(), 1000 * (memory.peak(server.pid) - before)
        print(f"{label}: {response.status_code} in {taken:.2f} s, probe {longest:.2f} s, {grown:.0f} MB more")


def send(server, key, content, declared=None):
    """A request whose answer nobody reads."""
    connection = socket.create_connection(("127.0.0.1", server.client.base_url.port))
    lines = ["POST /generate HTTP/1.1", "Host: localhost", "Content-Type: application/json"]
    lines += [f"Authorization: Bearer {key}", f"Content-Length: {declared or len(content)}", "", ""]
    with suppress(ConnectionError):
        connection.sendall("\r\n".join(lines).encode() + content)
    return connection


def sharing(server, greedy):
    for count, exclusive in ((0, False), (8, False), (1, True), (8, True)):
        body = json.dumps({"prompt": "a", "n": 128, "max_tokens": 1000, "exclusive": exclusive}).encode()
        with ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(send(server, greedy, body))
            taken = [time.sleep(2) or seconds(server.call, "POST", "/generate", SMALL) for _ in range(10)]
        show(f"Seconds for 4 tokens beside {count} of another key's, exclusive {exclusive}", taken)


def stalling(server, greedy):
    memory.reset_peak(server.pid)
    before = memory.resident(server.pid)
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(send(server, greedy, b" " * 32_000_000, 33_000_000)) for _ in range(24)
        ]
        statuses, taken = timed(lambda: [int(one.recv(12)[-3:]) for one in stalled])
    grown = 1000 * (memory.peak(server.pid) - before)
    print(f"24 bodies that stop at 32 MB: {sorted(statuses)} within {taken:.0f} s, {grown:.0f} MB more")


def neighbour(server):
    def request():
        time.sleep(0.5)
        return seconds(server.call, "POST", "/generate", SMALL | {"max_tokens": 30})

    def beside():
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                return request()
            finally:
                busy.kill()

    show_ratio("A request's time beside a busy process, over idle", request, beside, 9)


def main():
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        options.keep = Path(folder)
        with closing(open_database(None, options.keep)) as database:
            ours, greedy = (KeyStore(database).create(name, "manage") for name in ("ours", "greedy"))
        with serve(options, starters=False, calibration_samples=1) as server:
            server.client.headers["Authorization"] = f"Bearer {ours}"
            print(server.describe())
            server.learn({"name": "topic", "positives": data.topic("cat"), "negatives": data.topic("dog")})
            stalling(server, greedy)
            blocking(server)
            sharing(server, greedy)
            neighbour(server)


if __name__ == "__main__":
    main()
