"""The default policy through every interface, beside Detoxify's model in this process."""

import random
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import data, memory
from benchmarks.clients import CLIENTS, together
from benchmarks.day_one import DETOXIFY, Detoxify, side
from benchmarks.loop import as_csv, send
from benchmarks.rounds import seconds, timed
from benchmarks.waits.table import compare, light_client, line, without_model
from trimtab.client import Client
from trimtab.settings import DEFAULT_READER

TEXTS, ABUSIVE = 300, 0.05
LOAD = f"""
from transformers import pipeline
pipeline("text-classification", {DETOXIFY!r})("Hello.")
pipeline("feature-extraction", {DEFAULT_READER!r})("Hello.")
"""


def traffic(folder):
    """Three kinds of traffic, in each of which 5% is abusive by its labels."""
    rng, chat, tweets = random.Random(0), data.convabuse(folder, "test"), data.offensive(folder, "test")
    requests = data.clinc(folder, "test") + [text for text, _ in data.banking(folder, "test")]
    kinds = {
        "requests": (requests, side(chat, True)),
        "messages": (data.text_messages(folder)[1::2] + side(chat, False), side(chat, True)),
        "tweets": (side(tweets, False), side(tweets, True)),
    }
    abusive = round(ABUSIVE * TEXTS)
    return {
        name: rng.sample(rng.sample(calm, TEXTS - abusive) + rng.sample(abuse, abusive), TEXTS)
        for name, (calm, abuse) in kinds.items()
    }


def interfaces(server, post, client):
    """Each is a function of a list of texts. A guardrail remembers prompts, so it is sent answers."""

    def perspective(texts):
        for text in texts:
            post(
                "/v1alpha1/comments:analyze",
                {"comment": {"text": text}, "requestedAttributes": {"TOXICITY": {}}},
            )

    return {
        "/v1/moderations": lambda texts: post("/v1/moderations", {"input": texts}),
        "/detect": lambda texts: post("/detect", {"texts": texts, "policy": "moderation"}),
        "/detect with spans": lambda texts: post(
            "/detect", {"texts": texts, "policy": "moderation", "spans": True}
        ),
        "decisions kept": lambda texts: post("/v1/moderations", {"input": texts, "model": "kept"}),
        "LiteLLM": lambda texts: post(
            "/beta/litellm_basic_guardrail_api", {"input_type": "response", "texts": texts}
        ),
        "Perspective": perspective,
        "the client": lambda texts: client.moderate(texts, "moderation"),
        "a scan": lambda texts: send(
            server, "/scans?wait=600", "rows.csv", as_csv(texts), policy="moderation"
        ),
    }


def one_by_one(call, texts):
    for text in texts:
        call([text])


def moderation(options):
    detoxify, kinds, context = Detoxify(), traffic(options.data), without_model(options)
    floor = seconds(partial(subprocess.run, [sys.executable, "-c", LOAD], check=True, capture_output=True))
    with ExitStack() as stack:
        server, taken = timed(stack.enter_context, context)
        print(server.describe())
        line("start, until it moderates", [taken], "both models in transformers", [floor])
        server.call(
            "PUT",
            "/policies/kept",
            server.call("GET", "/policies/moderation") | {"name": None, "keep_decisions": {"days": 1}},
        )
        url, post = str(server.client.base_url), stack.enter_context(light_client(server))
        ways = interfaces(server, post, stack.enter_context(Client(url)))
        moderate, texts = ways["/v1/moderations"], kinds["messages"]
        document = [" ".join(data.wikitext(options.data)[500:503])[:2000]]
        for name, its in {
            "requests": kinds["requests"],
            "tweets": kinds["tweets"],
            "document": document,
        }.items():
            compare("Detoxify", partial(detoxify, its), 2, **{f"{len(its)} {name}": partial(moderate, its)})

        def client(some):
            with light_client(server) as own:
                return len([own("/v1/moderations", {"input": text}) for text in some])

        def command(texts):
            arguments = [
                Path(sys.executable).with_name("trimtab"),
                "detect",
                "--policy",
                "moderation",
                "--url",
                url,
            ]
            subprocess.run(arguments, input="\n".join(texts).encode(), check=True, capture_output=True)

        many = {name: partial(call, texts) for name, call in (ways | {"the command": command}).items()}
        many[f"{CLIENTS} clients, a text each"] = partial(
            together, client, [texts[at::CLIENTS] for at in range(CLIENTS)]
        )
        compare(
            "Detoxify",
            partial(detoxify, texts),
            2,
            **{f"{TEXTS} messages, {name}": one for name, one in many.items()},
        )
        short = kinds["requests"][:20]
        single = {
            f"20 short texts one by one, {name}": partial(one_by_one, call, short)
            for name, call in ways.items()
        }
        compare("Detoxify", partial(one_by_one, detoxify, short), **single)
        bare = partial(subprocess.run, [sys.executable, "-c", "import httpx, typer"], check=True)
        compare("Python with httpx and typer", bare, **{"one text, the command": partial(command, short[:1])})
        listing = {
            f"{limit} decisions listed": partial(server.call, "GET", f"/decisions?limit={limit}")
            for limit in (10, 500)
        }
        compare("GET /info", partial(server.call, "GET", "/info"), **listing)
        print(f"Its peak memory was {memory.peak(server.pid):.2f} GB")
