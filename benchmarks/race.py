"""Trimtab, steering every request, against llama.cpp's server and vLLM's, steering none.

All are asked over HTTP for streamed completions with a top-k of 10, in alternating rounds. The rivals never
end a text early, so their batches are always full.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import httpx
import numpy as np

from benchmarks import memory
from benchmarks.clients import CLIENTS, SENTENCES, mixed_request, request
from benchmarks.harness import add_model, other_server, serve
from benchmarks.on_vllm import vllm
from benchmarks.rounds import show, take_turns, timed
from benchmarks.write_gguf import write as write_gguf
from trimtab.concepts.starters import STEERING
from trimtab.engine.step.cores import team_size

LOADS = {"1": (1, 3), "8": (8, 8), "32": (CLIENTS, CLIENTS), "mixed": (CLIENTS, 2 * CLIENTS, True)}
"""The clients and the requests of a round."""
GGUF_TYPES = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0"}
CONTEXT = 640  # tokens for each of a rival's places
TURN_WORDS = 430  # which make about 500 tokens


@contextmanager
def llama_cpp(options, precision):
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(options.model, exact := f"{folder}/exact.gguf")
        quantize = [options.llama / "llama-quantize", exact, file := f"{folder}/raced.gguf"]
        subprocess.run([*quantize, GGUF_TYPES[precision]], check=True, capture_output=True)
        flags = f"--parallel {CLIENTS} --ctx-size {CLIENTS * CONTEXT} --threads {team_size()}"
        with other_server([options.llama / "llama-server", "--model", file, *flags.split()]) as url:
            yield url


class Runner:
    """One server's client. Its mixed prompts differ in each round, and are the same as the others'."""

    def __init__(self, client, url, model, steered):
        self._client, self._url, self._model, self._steered = client, url, model, steered
        self._rounds = count()

    def complete(self, body):
        """The tokens written, and the seconds until the first."""
        body = body | {"model": self._model, "temperature": 1, "top_k": 10, "top_p": 1, "stream": True}
        body |= {"stream_options": {"include_usage": True}}
        if not self._steered:  # with seeds, vLLM samples row by row, and its CPU build dies on long prompts
            del body["interventions"], body["seed"]
            body |= {"ignore_eos": True, "min_p": 0}
        started, first, last = time.perf_counter(), None, None
        with self._client.stream("POST", f"{self._url}/v1/completions", json=body) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith("data: {"):
                    first, last = first or time.perf_counter() - started, line
        return json.loads(last.removeprefix("data: "))["usage"]["completion_tokens"], first

    def load(self, clients, requests, mixed=False):
        """Tokens a second, and the p99 of the seconds to the first token."""
        rng = random.Random(next(self._rounds))
        bodies = [mixed_request(at, rng) if mixed else request(at) for at in range(requests)]
        bodies = [body | {"seed": rng.randrange(2**31)} for body in bodies]
        with ThreadPoolExecutor(clients) as pool:
            answers, seconds = timed(lambda: list(pool.map(self.complete, bodies)))
        tokens, firsts = zip(*answers, strict=True)
        return sum(tokens) / seconds, np.percentile(firsts, 99)

    def turns(self):
        """The seconds to the first token after a long prompt, and after the same with one more sentence."""
        words = random.Random(next(self._rounds)).sample(" ".join(SENTENCES).split(), TURN_WORDS)
        prompts = " ".join(words), " ".join([*words, SENTENCES[0]])
        return [self.complete(request(0) | {"prompt": one, "max_tokens": 4})[1] for one in prompts]


def race(runners, loads, rounds):
    for label in loads:
        load = LOADS[label]
        found = take_turns(rounds, **{name: partial(one.load, *load) for name, one in runners.items()})
        for name, values in found.items():
            show(f"load {label}, {name}: tokens/s", values[:, 0])
            show("    first token's p99, in s", values[:, 1])
            if name != "Trimtab":
                show("    Trimtab's tokens/s over its", found["Trimtab"][:, 0] / values[:, 0])
    first, second = take_turns(rounds, ours=runners["Trimtab"].turns)["ours"].T
    show("Trimtab's first token after a long prompt, in s", first)
    show("    times sooner in the second turn", first / second)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_model(parser)
    parser.add_argument("--llama", type=Path, required=True, metavar="DIR", help="A native build's programs")
    parser.add_argument("--python", help="That of vLLM's environment. Without it, vLLM is left out")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep the concepts here, for another run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    options = parser.parse_args()
    with ExitStack() as stack:
        ours = stack.enter_context(serve(options, starters=True, calibration_samples=1))
        for name in STEERING:
            ours.wait_for(name)
        print(ours.describe())
        options.dtype, options.flags = ours.call("GET", "/info")["dtype"], []
        urls = {
            "Trimtab": ours.client.base_url,
            "llama.cpp": stack.enter_context(llama_cpp(options, options.dtype)),
        }
        if options.python:
            flags = f"--max-num-seqs {CLIENTS} --max-model-len {CONTEXT}"
            urls["vLLM"] = stack.enter_context(vllm(options, *flags.split(), plugin=False))
        pool = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        client = stack.enter_context(httpx.Client(timeout=None, trust_env=False, limits=pool))
        race(
            {name: Runner(client, url, options.model, name == "Trimtab") for name, url in urls.items()},
            options.loads,
            options.rounds,
        )
        print(f"Trimtab's peak memory: {memory.peak(ours.pid):.2f} GB")


if __name__ == "__main__":
    main()
