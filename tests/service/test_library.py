"""What a server keeps of its store between requests, and when it reads that again."""

import asyncio
import threading
from unittest.mock import patch

from tests.moderation.sending import noisy
from tests.serving import serving
from tests.tiny import CATS
from trimtab.detection.kinds.learned.gathering import Gatherer
from trimtab.store.tensor_store import TensorStore


def test_a_change_through_one_server_reaches_anothers_next_answer(database_url, tmp_path):
    def answer():
        return other.ok("POST", "/detect", {"texts": ["a cat"], "policy": "own"})["results"][0]

    with (
        serving("none", tmp_path, database_url=database_url) as one,
        serving("none", tmp_path, database_url=database_url) as other,
    ):
        for name in ("cat", "dog"):
            one.ok("POST", "/concepts?wait=60", {"name": name, "terms": [name]})
        one.ok("PUT", "/policies/own", {"guards": ["cat"]})
        assert answer()["cat"]["flagged"]
        one.ok("POST", "/concepts?wait=60", {"name": "cat", "terms": ["kitten"]})
        assert not answer()["cat"]["flagged"]
        one.ok("PUT", "/policies/own", {"guards": ["dog"]})
        assert [*answer()] == ["dog"]


def test_a_hundred_concepts_in_turn_are_each_loaded_once(tmp_path):
    with serving("none", tmp_path) as client:
        names = [
            client.ok("POST", "/concepts?wait=60", {"name": f"c{at}", "terms": ["a"]})["name"]
            for at in range(100)
        ]
        with patch.object(TensorStore, "detector", autospec=True, side_effect=TensorStore.detector) as loaded:
            for first in (0, 25, 50, 75) * 2:
                client.ok("POST", "/detect", {"texts": ["a"], "concepts": names[first : first + 25]})
    assert loaded.call_count == 100


def test_a_small_upload_does_not_wait_for_a_large_one(tmp_path):
    async def held(gatherer, texts, *more, gather=Gatherer.gather):
        if len(texts) > 200:
            reading.set()
            await asyncio.to_thread(released.wait, 60)
        return await gather(gatherer, texts, *more)

    reading, released = threading.Event(), threading.Event()
    large = {"name": "large", "positives": noisy(150, True), "negatives": noisy(150, False)}
    with (
        serving("none", tmp_path) as client,
        patch("trimtab.store.stages._LARGE", 3000),
        patch.object(Gatherer, "gather", held),
    ):
        client.post("/concepts", json=large)
        assert reading.wait(60)
        assert (client.learn("small", CATS)["status"], client.get("/concepts/large").json()["status"]) == (
            "ready",
            "running",
        )
        released.set()
        assert client.ok("GET", "/concepts/large?wait=60")["status"] == "ready"
