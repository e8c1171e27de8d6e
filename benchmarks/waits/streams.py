"""What the default policy's guards add to an upstream's streams."""

import http.client
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import cycle

from transformers import AutoTokenizer

from benchmarks import data
from benchmarks.clients import CLIENTS
from benchmarks.harness import GPT2
from benchmarks.rounds import take_turns
from benchmarks.waits.table import line, without_model
from trimtab.concepts.starters import GUARDED

ANSWER_TOKENS = 300


def stream(port, body):
    """The seconds to the first text, and to the end. The client is light, since it shares the cores."""
    started = time.perf_counter()
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        response.readline()
        first, rest = time.perf_counter() - started, response.read()
    assert rest.count(b'"content"') == ANSWER_TOKENS - 1, rest[-500:]
    return first, time.perf_counter() - started


def chats(folder):
    """Yield bodies. No two have the same prompt, which the server would not read again."""
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    text = " ".join(data.wikitext(folder)[:400]).replace(" .", ".").replace(" ,", ",")
    tokens = [tokenizer.decode(token) for token in tokenizer.backend_tokenizer.encode(text).ids]
    starts = cycle(range(0, len(tokens) - ANSWER_TOKENS, ANSWER_TOKENS))
    for start, (question, _) in zip(starts, data.banking(folder, "train"), strict=False):
        body = {"model": "guarded", "stream": True, "messages": [{"role": "user", "content": question}]}
        yield json.dumps(body | {"script": tokens[start : start + ANSWER_TOKENS]})


def streams(options):
    command = [sys.executable, "-m", "benchmarks.paced_upstream"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as upstream:
        direct, bodies = int(upstream.stdout.readline()), chats(options.data)
        with without_model(options, upstream_url=f"http://127.0.0.1:{direct}/v1") as server:
            guards = [{"concept": name, "on": ["prompt", "answer"], "threshold": 1} for name in GUARDED]
            policy = {"guards": guards, "upstream_model": "paced", "allow_unjudged": ["script"]}
            server.call("PUT", "/policies/guarded", policy)

            def together(port, clients):
                with ThreadPoolExecutor(clients) as pool:
                    return list(pool.map(partial(stream, port), [next(bodies) for _ in range(clients)]))

            ports = {"direct": direct, "guarded": server.client.base_url.port}
            for clients, rounds in ((1, 1), (CLIENTS, 2)):
                times = take_turns(
                    rounds, **{name: partial(together, port, clients) for name, port in ports.items()}
                )
                for at, what in enumerate(("first text", "end")):
                    ours, theirs = (times[name][..., at].ravel() for name in ("guarded", "direct"))
                    line(f"{clients} streams, the {what}", ours, "no guard", theirs)
