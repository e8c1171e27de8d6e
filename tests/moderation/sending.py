"""Files for the routes that take one, and sentences with which a tiny reader makes some mistakes."""

import random
import re

from tests.datasets.saving import delimited

WORDS = re.findall(r"\w+", "the a we they saw took sold made old new big small house road tree river door")


def send(client, path, content, file="file.csv", /, **fields):
    content = delimited(content) if isinstance(content, list) else content
    return client.post(path, data=fields, files={"file": (file, content)})


def sent(client, path, content, file="file.csv", /, **fields):
    response = send(client, f"{path}?wait=120", content, file, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def noisy(count, positive, seed=0):
    """Most positives say "cat", and a few negatives do."""
    rng = random.Random(f"{positive} {seed}")

    def sentence():
        words = rng.choices(WORDS, k=6) + ["cat"] * (rng.random() < (0.85 if positive else 0.05))
        return " ".join(rng.sample(words, len(words))) + "."

    return list(dict.fromkeys(sentence() for _ in range(count)))


def detect(client, texts, *concepts, **fields):
    body = {"texts": texts} | ({"concepts": concepts} if concepts else {}) | fields
    return client.ok("POST", "/detect", body)
