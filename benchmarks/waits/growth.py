"""The same requests on a small store and on a large one, and requests that are ten times as large."""

import sqlite3
from contextlib import closing
from functools import partial
from itertools import cycle
from tempfile import TemporaryDirectory

from benchmarks import data
from benchmarks.waits.table import compare, light_client, without_model

TEXT = "Could you tell me when my new card will arrive?"


def multiply(folder, names):
    """Store a copy of `football` as a new version of each name. Through the API that would take an hour."""
    with closing(sqlite3.connect(f"{folder}/trimtab.db")) as database, database:
        database.row_factory = sqlite3.Row
        version = dict(database.execute("SELECT * FROM versions WHERE name = 'football'").fetchone())
        for name in names:
            (number,) = database.execute(
                "INSERT INTO concepts VALUES (?, 1) "
                "ON CONFLICT DO UPDATE SET last_version = last_version + 1 RETURNING last_version",
                [name],
            ).fetchone()
            row = version | {
                "id": None,
                "name": name,
                "number": number,
                "activation": 0 if number == 1 else None,
            }
            written = f"INSERT INTO versions ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
            new = database.execute(written, [*row.values()]).lastrowid
            if number == 1:
                copy = "INSERT INTO detectors SELECT ?, tensors, checksum FROM detectors WHERE version_id = ?"
                database.execute(copy, [new, version["id"]])


def growth(options):
    with (
        TemporaryDirectory() as few,
        TemporaryDirectory() as many,
        without_model(options, data_dir=few) as small,
        without_model(options, data_dir=many) as large,
        light_client(small) as to_small,
        light_client(large) as to_large,
    ):
        names = [f"copy-{number}" for number in range(1000)]
        multiply(few, names[:10]), multiply(many, names + names[:1] * 9000)

        def detect(post, concepts, times=50):
            for _ in range(times):
                post("/detect", {"texts": [TEXT], "concepts": [next(concepts)]})

        for label, (ours, theirs, times) in {
            "50 requests, one concept of 1,000": (names[1:2], names[1:2], 50),
            "50 requests, a concept with 9,000 versions": (names[:1], names[:1], 50),
            "1,000 requests, each for another concept": (names, names[:10], 1000),
        }.items():
            on_large = {label: partial(detect, to_large, cycle(ours), times)}
            compare(
                "with ten stored",
                partial(detect, to_small, cycle(theirs), times),
                1 if times > 50 else 7,
                **on_large,
            )
        for label, (method, path, body) in {
            "ten concepts listed": ("GET", "/concepts?limit=10", None),
            "a concept with 9,000 versions shown": ("GET", "/concepts/copy-0", None),
            "a list of terms stored": ("POST", "/concepts?wait=60", {"name": "words", "terms": ["a word"]}),
        }.items():
            compare(
                "with ten stored",
                partial(small.call, method, path, body),
                **{label: partial(large.call, method, path, body)},
            )

        sentences = data.common_voice(options.data)[1000:]
        shapes = {
            "texts": lambda size: {"texts": sentences[:size], "concepts": names[:1]},
            "sentences in a text": lambda size: {
                "texts": [" ".join(sentences[:size])],
                "concepts": names[:1],
            },
            "words with no stop": lambda size: {
                "texts": [" ".join(one.strip(".?!").lower() for one in sentences[:size])],
                "concepts": names[:1],
            },
            "concepts": lambda size: {"texts": sentences[:100], "concepts": names[: size // 50]},
        }
        for what, body in shapes.items():
            usual, tenfold = (partial(to_large, "/detect", body(size)) for size in (150, 1500))
            compare("the usual", usual, 1, **{f"ten times the {what}": tenfold})
