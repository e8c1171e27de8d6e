"""Piles in which a text is positive if it says "cat", and the calls that work through one."""

import random

import sqlalchemy as sa

from trimtab.store.tables import metadata

DESCRIPTION = "A cat purrs"
_WORDS = [
    "we",
    "they",
    "saw",
    "took",
    "sold",
    "made",
    "old",
    "new",
    "big",
    "small",
    "house",
    "road",
    "tree",
    "river",
    "door",
    "wind",
    "hill",
    "boat",
    "rope",
    "lamp",
]


def pile(size, positives, seed=0):
    rng = random.Random(seed)
    texts = [
        [*rng.sample(_WORDS, 5), "cat", "purrs"] if at < positives else rng.sample(_WORDS, 7)
        for at in range(size)
    ]
    return [" ".join(rng.sample(words, 7)) + "." for words in rng.sample(texts, size)]


def begin(client, name, unlabelled, **fields):
    body = {"name": name, "description": DESCRIPTION, "unlabelled": unlabelled, "steering": False}
    return client.ok("POST", "/concepts?wait=60", body | fields)


def ask(client, name, limit, wait=60):
    return [
        one["text"]
        for one in client.ok("GET", f"/concepts/{name}/questions?limit={limit}&wait={wait}")["items"]
    ]


def answer(client, name, texts, wait=60):
    sides = {
        side: [text for text in texts if ("cat" in text) is (side == "positives")]
        for side in ("positives", "negatives")
    }
    body = {"name": name, "base": name} | {side: its for side, its in sides.items() if its}
    return client.post(f"/concepts?wait={wait}", json=body).raise_for_status().json()


def rows(client, table):
    with client.service.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(metadata.tables[table]))
