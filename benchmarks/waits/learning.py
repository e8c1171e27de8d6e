"""A learned concept's life, beside sentence-transformers on the same encoder."""

import gzip
import time
from functools import partial
from itertools import count

from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression

from benchmarks import data
from benchmarks.detection import draw
from benchmarks.rounds import seconds
from benchmarks.waits.moderation import one_by_one, traffic
from benchmarks.waits.table import compare, light_client, line, without_model


def learning(options):
    encode, names = SentenceTransformer(options.reader).encode, (f"new-{number}" for number in count())
    joy, kinds = data.emotion(options.data, "train"), traffic(options.data)
    cards = [(text, "card" in intent) for text, intent in data.banking(options.data, "test")]

    def probe(labelled):
        LogisticRegression().fit(encode([text for text, _ in labelled]), [label for _, label in labelled])

    with without_model(options) as server, light_client(server) as post:

        def learn(labelled, name=None):
            return server.learn(data.upload_of(name or next(names), labelled))

        def detect(concept, texts):
            post("/detect", {"texts": texts, "concepts": [concept]})

        small, large = draw(cards, 20, 0), draw(joy, 250, 0)
        for labelled in (small, large):
            ours = {f"an upload of {len(labelled)}": partial(learn, labelled)}
            compare("encode and fit", partial(probe, labelled), 1, **ours)
        (
            learn(small, "cards"),
            learn(large, "joy"),
            learn(draw(data.offensive(options.data, "train"), 20, 0), "abuse"),
        )
        for kind in ("requests", "tweets"):
            ours = {f"300 {kind}, {name}": partial(detect, name, kinds[kind]) for name in ("cards", "abuse")}
            compare("encode", partial(encode, kinds[kind]), 2, **ours)
        short = kinds["requests"][:20]
        ours = {"20 short texts one by one": partial(one_by_one, partial(detect, "cards"), short)}
        compare("encode", partial(one_by_one, encode, short), **ours)

        def correct(name):
            server.learn({"name": name, "base": name, "negatives": [f"That was {next(names)}."]})

        for name, labelled in (("cards", small), ("joy", large)):
            ours = {f"a correction to {len(labelled)}": partial(correct, name)}
            compare("encode and fit", partial(probe, labelled), 1, **ours)
            exported = partial(server.client.get, f"/concepts/{name}/export")
            packed = partial(gzip.compress, exported().raise_for_status().content)
            compare("gzip of its bytes", packed, **{f"an export of {len(labelled)}": exported})

        alone = seconds(learn, small)
        server.call("POST", "/concepts", data.upload_of("busy", data.edos(options.data, "train")[:1000]))
        time.sleep(0.5)
        line("an upload of 40 after one of 1,000", [seconds(learn, small)], "alone", [alone])
        server.wait_for("busy@1")

        def answer(name):
            asked = [
                one["text"] for one in server.call("GET", f"/concepts/{name}/questions?limit=10")["items"]
            ]
            server.learn(data.upload_of(name, [(text, "card" in text) for text in asked]) | {"base": name})

        for size in (200, 2000):
            pile = {"name": (name := next(names)), "description": "A lost card"}
            pile["unlabelled"] = texts = [text for text, _ in cards[:size]]
            line(
                f"a pile of {size}",
                [seconds(server.learn, pile)],
                "encode",
                floor := [seconds(encode, texts)],
            )
            line("    a round of questions", [seconds(answer, name) for _ in range(3)], "encode", 3 * floor)
