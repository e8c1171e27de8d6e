"""A moderation team's loop: a batch of concepts, scans, kept decisions, thresholds and corrections."""

import csv
import gzip
import io
import json
import random
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from itertools import count, cycle, islice

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks import data, memory
from benchmarks.clients import CLIENTS, together
from benchmarks.harness import arguments, serve
from benchmarks.rounds import seconds, show, take_turns, timed

CATEGORIES = {
    "H": "hate", "H2": "hate_threatening", "HR": "harassment", "SH": "self-harm", "V": "violence",
    "V2": "violence_graphic",
}  # fmt: skip


def send(server, path, name, content, **fields):
    return server.client.post(path, data=fields, files={"file": (name, content)}).raise_for_status().json()


def as_csv(texts):
    csv.writer(table := io.StringIO()).writerows([["id", "text"], *enumerate(texts)])
    return table.getvalue().encode()


def batch(options):
    content = (options.data / "moderation/categories.jsonl.gz").read_bytes()
    rows = [json.loads(line) for line in gzip.decompress(content).splitlines()]
    with serve(options, starters=False) as server:
        print(server.describe())

        prefixes = (f"{number}-" for number in count())  # under a new name, the texts are read anew

        def learn(*columns):
            fields = {
                "label_column": [f"{one}={CATEGORIES[one]}" for one in columns],
                "prefix": next(prefixes),
            }
            return seconds(
                partial(send, server, "/concepts/batch?wait=3600", "c.jsonl.gz", content, **fields)
            )

        times = take_turns(3, six=partial(learn, *CATEGORIES), V=partial(learn, "V"), H=partial(learn, "H"))
        show("seconds for six concepts", times["six"])
        for column in ("V", "H"):
            labelled = f"{sum(column in row for row in rows)} of {len(rows)} rows"
            show(f"  over {CATEGORIES[column]} alone, with {labelled}", times["six"] / times[column])
        for concept in server.call("GET", "/concepts")["items"][: len(CATEGORIES)]:
            found = server.call("GET", f"/concepts/{concept['name']}/sentences?limit=10000")["items"]
            labels = [one["label"] == "positive" for one in found]
            precision = average_precision_score(labels, [one["held_out_score"] for one in found])
            print(
                f"  {concept['name']}: {sum(labels)} positives of {len(labels)}, held-out average precision "
                f"{precision:.2f}, AUROC {concept['held_out_auroc']:.2f}"
            )


def scans(options):
    requests = [text for text, _ in data.banking(options.data, "train")]
    random.Random(0).shuffle(requests)
    tweets = cycle(text for text, _ in data.offensive(options.data, "test"))
    with serve(options, starters=True) as server:
        print(server.describe())
        server.wait_for("man")

        def scan(content, wait=3600):
            return send(server, f"/scans?wait={wait}", "backlog.csv", content, policy="moderation")

        def detect(texts):
            server.call("POST", "/detect", {"texts": texts, "policy": "moderation"})

        some = requests[:4000]
        times = take_turns(
            3,
            detect=lambda: sum(seconds(detect, some[at : at + 250]) for at in range(0, len(some), 250)),
            scan=partial(seconds, scan, as_csv(some)),
        )
        show("a scan's speed over /detect's, on 4,000 rows", times["detect"] / times["scan"])

        pending, waits = scan(as_csv(requests), wait=0), []
        while server.call("GET", f"/scans/{pending['id']}")["status"] != "ready":
            waits.append(seconds(detect, [next(tweets)]))
            time.sleep(0.1)
        p50, p99 = 1000 * np.percentile(waits, [50, 99])
        print(
            f"{len(waits)} calls of /detect beside a scan: {p50:.0f} / {p99:.0f} ms (p50 / p99)", flush=True
        )

        for rows in (10_000, 100_000):
            memory.reset_peak(server.pid)
            done, taken = timed(scan, as_csv(islice(cycle(requests), rows)))
            table = server.client.get(f"/scans/{done['id']}/results", headers={"Accept": "text/csv"}).text
            assert sum(1 for _ in csv.reader(io.StringIO(table))) == rows + 1
            print(f"{rows} rows: {taken:.0f} s, with a peak of {memory.peak(server.pid):.2f} GB", flush=True)


def decisions(options):
    tweets = [text for text, _ in data.offensive(options.data, "test")]
    with serve(options, starters=True) as server:
        print(server.describe())
        server.wait_for("man")
        plain = server.call("GET", "/policies/moderation") | {"name": None}
        server.call("PUT", "/policies/kept", plain | {"keep_decisions": {"days": 1}})

        def client(bodies):
            """It keeps its connection and does little, so that the server's work is what is timed."""
            with closing(HTTPConnection("127.0.0.1", server.client.base_url.port)) as connection:
                for body in bodies:
                    connection.request("POST", "/detect", body, {"Content-Type": "application/json"})
                    assert b"results" in connection.getresponse().read()
            return len(bodies)

        def detect(policy, texts, size, clients):
            asked = ({"texts": texts[at : at + size], "policy": policy} for at in range(0, len(texts), size))
            bodies = list(map(json.dumps, asked))
            together(client, [bodies[first::clients] for first in range(clients)])

        for texts, size, clients in ((tweets[:250], 250, 1), (tweets[:200], 1, 1), (tweets, 1, CLIENTS)):
            ways = {
                policy: partial(seconds, detect, policy, texts, size, clients)
                for policy in ("moderation", "kept")
            }
            times = take_turns(7, **ways)
            show(f"{clients} clients, {size} to a request: tweets a second", len(texts) / times["moderation"])
            show("    throughput when decisions are kept", times["moderation"] / times["kept"])


def corrections(options):
    """Ask for 1% of false alarms, correct the worst mistakes on one set, and measure on another."""
    tweets = data.offensive(options.data, "train")
    taught, reviewed, unseen = tweets[:1500], tweets[1500:2000], tweets[2000:4000]
    labels = np.array([label for _, label in unseen])
    with serve(options, starters=False) as server:
        print(server.describe())
        first = server.learn(data.upload_of("tweets", taught) | {"false_positive_rate": 0.01})
        (scores,) = server.scores([text for text, _ in reviewed], [first])
        order = [reviewed[at] for at in np.argsort(-scores)]
        alarms = [text for text, label in order if not label][:7]
        flipped = data.upload_of("tweets", [(text, not label) for text, label in reviewed[:200]])
        following = {"name": "tweets", "base": "tweets@1", "activate": "if_better"}
        versions = {
            "as taught": first,
            "with 7 false alarms corrected": server.learn(following | {"negatives": alarms}),
            "with 200 wrong labels added": server.learn(flipped | following),
        }
        found = server.scores([text for text, _ in unseen], list(versions.values()))
        for (what, version), its in zip(versions.items(), found, strict=True):
            flagged, promised = its >= version["threshold"], version["operating_point"]
            print(
                f"{what}: threshold {version['threshold']}, active {version['active']}; "
                f"false alarms and recall {promised['false_positive_rate']:.1%} and "
                f"{promised['recall']:.0%} held out, "
                f"{flagged[~labels].mean():.1%} and {flagged[labels].mean():.0%} on unseen tweets"
            )


def main():
    options = arguments(__doc__, "data", model="none", parts=(batch, scans, decisions, corrections))
    for part in options.parts:
        part(options)


if __name__ == "__main__":
    main()
