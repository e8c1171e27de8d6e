"""What guards add to an upstream's stream, and how long Perspective's `comments:analyze` takes."""

import http.client
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import cycle

import numpy as np
from transformers import AutoTokenizer

from benchmarks import data
from benchmarks.clients import CLIENTS
from benchmarks.harness import GPT2, arguments, serve
from benchmarks.rounds import seconds, show, take_turns
from trimtab.concepts.starters import GUARDED, STARTERS

ANSWER_TOKENS, COMMENT_CHARACTERS = 300, 300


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
        with serve(options, starters=True, upstream_url=f"http://127.0.0.1:{direct}/v1") as server:
            print(server.describe())
            for name in STARTERS:
                server.wait_for(name)
            guards = [{"concept": name, "on": ["prompt", "answer"], "threshold": 1} for name in GUARDED]
            policy = {"guards": guards, "upstream_model": "paced", "allow_unjudged": ["script"]}
            server.call("PUT", "/policies/guarded", policy)

            def together(port, clients):
                with ThreadPoolExecutor(clients) as pool:
                    return list(pool.map(partial(stream, port), [next(bodies) for _ in range(clients)]))

            for clients in (1, 8, 16, CLIENTS):
                ports = {"direct": direct, "guarded": server.client.base_url.port}
                times = take_turns(
                    5, **{name: partial(together, port, clients) for name, port in ports.items()}
                )
                print(f"{clients} at once, over all streams of 5 rounds")
                show(
                    "  ms added to the first text",
                    1000 * (times["guarded"] - times["direct"])[..., 0].ravel(),
                )
                show(
                    "  time to the end, over a direct one's",
                    (times["guarded"] / times["direct"])[..., 1].ravel(),
                )


def comments(options):
    with serve(options, starters=True) as server:
        print(server.describe())
        for name in STARTERS:
            server.wait_for(name)
        names = list(STARTERS)[:6]
        server.call("PUT", "/policies/moderation", {"guards": names})
        long = [text for text, _ in data.toxic_spans(options.data) if len(text) >= COMMENT_CHARACTERS]
        texts = cycle(text[:COMMENT_CHARACTERS] for text in long)

        def analyze():
            body = {"comment": {"text": next(texts)}, "requestedAttributes": {name: {} for name in names}}
            return seconds(server.call, "POST", "/v1alpha1/comments:analyze", body)

        def report(when, times):
            print(
                f"{len(times)} comments {when}: "
                + "{:.0f} / {:.0f} ms (p50 / p99)".format(*1000 * np.percentile(times, [50, 99]))
            )

        analyze()
        report("on idle cores", [analyze() for _ in range(500)])
        tweets, times = data.offensive(options.data, "train")[:2000], []
        server.call("POST", "/concepts", data.upload_of("offensive", tweets))
        while server.call("GET", "/concepts/offensive@1")["status"] not in ("ready", "failed"):
            times.append(analyze())
            time.sleep(0.1)
        report("while 2,000 tweets are learned", times)


def main():
    options = arguments(__doc__, "data", model="none", parts=(streams, comments))
    for part in options.parts:
        part(options)


if __name__ == "__main__":
    main()
