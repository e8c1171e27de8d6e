"""Two servers and two workers on PostgreSQL and Redis, under 200 clients who sometimes leave."""

import asyncio
import json
import os
import random
import re
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from statistics import fmean, median

import httpx

from benchmarks.clients import PROMPTS
from benchmarks.harness import arguments
from benchmarks.memory import resident
from tests.backends import Postgres, Redis
from tests.processes import TRIMTAB, ServerProcess, WorkerProcess, run
from tests.tiny import Stock
from trimtab.concepts.starters import STEERING, starter_sentences
from trimtab.model.checkpoint import read_checkpoint

CLIENTS, SECONDS, TOKENS, TIME_OUT, LEAVING = 200, 300, 16, 30, 0.1
REPLAYED = 1000  # answers, at most: stock transformers takes over 0.1 s for each
LIMITS = {"max_batch": 32, "max_queue": 32}  # room for 128 of the clients, so that the rest are overload


def intervention(client):
    return {"concept": STEERING[client % len(STEERING)], "k": 10 + client // len(STEERING) * 2}


class Load:
    def __init__(self, urls, headers):
        self.seconds = defaultdict(list)
        """By outcome."""
        self.answers = []
        self._tls = httpx.create_ssl_context()  # unused, but slow to make for each client
        self._urls, self._headers, self._end = urls, headers, time.monotonic() + SECONDS

    async def client(self, number):
        rng = random.Random(number)
        async with httpx.AsyncClient(
            headers=self._headers, trust_env=False, verify=self._tls, timeout=None
        ) as http:
            await asyncio.sleep(rng.random())
            while (started := time.monotonic()) < self._end:
                body = {"prompt": rng.choice(PROMPTS), "interventions": [intervention(number)], "logprobs": 0}
                body |= {"max_tokens": TOKENS, "stream": rng.random() < 0.5}
                leaves = rng.random() < LEAVING
                try:
                    async with asyncio.timeout(rng.uniform(0, 5) if leaves else TIME_OUT):
                        response = await http.post(f"{rng.choice(self._urls)}/generate", json=body)
                    outcome = self._note(number, body, response)
                except TimeoutError:
                    outcome = "left" if leaves else "timed out"
                except httpx.TransportError as error:
                    outcome = type(error).__name__
                self.seconds[outcome].append(time.monotonic() - started)
                if outcome == "503 overloaded":
                    await asyncio.sleep(int(response.headers["retry-after"]))

    def _note(self, number, body, response):
        if not response.is_success:
            return f"{response.status_code} {response.json()['code']}"
        if body["stream"]:
            parts = [json.loads(event) for event in re.findall(r"^data: (\{.*)$", response.text, re.M)]
            last = parts[-1]
        else:
            last = response.json()
            parts = last["choices"]
        if "error" in last:
            return "error in the stream"
        drawn = [token for part in parts for token in part.get("logprobs", [])]
        self.answers.append((number, body["prompt"], drawn))
        (applied,) = last["interventions"]
        return "200" if applied.items() >= intervention(number).items() else "another's intervention"


async def watch(processes, client):
    """Each minute, note the memory and give the workers an upload."""
    positives, negatives = starter_sentences("cooking")
    for minute in range(SECONDS // 60 + 1):
        print(f"minute {minute}: GB {[round(resident(one.process.pid), 2) for one in processes]}", flush=True)
        if minute < SECONDS // 60:
            body = {"name": f"upload-{minute}", "positives": positives[:20], "negatives": negatives[:20]}
            (await asyncio.to_thread(client.post, "/concepts", json=body)).raise_for_status()
            await asyncio.sleep(60)


async def press(servers, workers):
    client = servers[0].client
    load = Load(
        [str(one.client.base_url) for one in servers], {"Authorization": client.headers["Authorization"]}
    )
    await asyncio.gather(watch(servers + workers, client), *map(load.client, range(CLIENTS)))
    return load


def compare_with_stock(model, answers, experts):
    """Each answer's log-probabilities under its own intervention, and some under another client's."""
    stock, tokenizer, rng = Stock(model), read_checkpoint(model).info.tokenizer, random.Random(0)

    def distance(client, prompt, drawn):
        own, tokens = intervention(client), tokenizer.encode_prompt(prompt)
        settings = [(e["layer"], e["unit"], e["on_mean"], 1) for e in experts[own["concept"]][: own["k"]]]
        logprobs = stock.logprobs(tokens + [token["id"] for token in drawn[:-1]], settings)[len(tokens) - 1 :]
        return fmean(abs(row[t["id"]].item() - t["logprob"]) for row, t in zip(logprobs, drawn, strict=True))

    own = sorted(distance(*answer) for answer in answers)
    others = sorted(
        distance((client + rng.randrange(1, CLIENTS)) % CLIENTS, *rest) for client, *rest in answers[::10]
    )
    print(f"mean distance from stock in {len(own)} answers: median {median(own):.3f}, most {own[-1]:.3f}")
    print(
        f"under another's: median {median(others):.3f}, {fmean(d > own[-1] for d in others):.0%} above that"
    )


def main():
    options = arguments(__doc__)
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
        settings = {"model": options.model, "dtype": options.dtype, "calibration_samples": 1} | LIMITS
        settings |= {"database_url": postgres.new_database(), "redis_url": redis.url}
        key = run(TRIMTAB, "keys", "create", "soak", "--scope", "manage", **settings).stdout.strip()
        os.environ["OMP_NUM_THREADS"] = str(max(os.cpu_count() // 4, 1))
        servers, workers = (
            [stack.enter_context(kind(**settings)) for _ in range(2)]
            for kind in (ServerProcess, WorkerProcess)
        )
        for server in servers:
            server.ready().client.use_key(key)
        client = servers[0].client
        print("{model} on {device} in {dtype}".format(**client.ok("GET", "/info")))
        for name in STEERING:
            client.ok("GET", f"/concepts/{name}?wait=290")
        experts = {name: client.ok("GET", f"/concepts/{name}/experts")["items"] for name in STEERING}

        load = asyncio.run(press(servers, workers))
        for outcome, seconds in sorted(load.seconds.items()):
            print(f"{outcome}: {len(seconds)}, median {median(seconds):.2f} s, longest {max(seconds):.2f} s")
        print("afterwards:", [server.client.ok("GET", "/info")["load"] for server in servers])
        uploads = [client.ok("GET", f"/concepts/upload-{minute}?wait=290") for minute in range(SECONDS // 60)]
        print("uploads:", Counter(upload["status"] for upload in uploads))
        print("log levels:", Counter(event["level"] for one in servers + workers for event in one.events))
    compare_with_stock(options.model, load.answers[:: len(load.answers) // REPLAYED + 1], experts)


if __name__ == "__main__":
    main()
