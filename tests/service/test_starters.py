"""A server that had earlier starters gets today's, but for those that its owner has changed."""

from unittest.mock import patch

import pytest

from tests.serving import serving
from tests.tiny import BOATS, CATS
from trimtab.concepts import starters
from trimtab.concepts.starters import GUARDED, INJECTION, STEERING, starter_sentences
from trimtab.sentences.built_in import built_in

EARLIER = ("insult", "threat", "self-harm", "football", "cooking", "woman", "man")


def versions(client):
    for concept in client.ok("GET", "/concepts?newest=true")["items"]:
        client.ok("GET", f"/concepts/{concept['name']}@{concept['version']}?wait=60")
    return {one["name"]: one["version"] for one in client.ok("GET", "/concepts")["items"]}


@pytest.mark.parametrize("writes_the_policy", [False, True])
def test_only_what_the_owner_left_alone_is_renewed(tmp_path, writes_the_policy):
    with (
        patch.multiple(
            "trimtab.service.starters", STARTERS=EARLIER, starter_sentences=lambda _: (CATS, BOATS)
        ),
        serving("none", tmp_path, starters=True) as client,
    ):
        versions(client)
        client.ok("PATCH", "/concepts/threat", {"threshold": 0.7})
        client.learn("self-harm", [], ["A boat."], base="self-harm")
        client.learn("violent-content", CATS)
        client.delete("/concepts/woman").raise_for_status()
        if writes_the_policy:
            client.ok("PUT", "/policies/moderation", {"guards": ["threat"]})
    added = {"identity-attack", "sexually-explicit", "toxic-language"}
    expected = dict.fromkeys({*EARLIER} - {"woman"}, 2) | dict.fromkeys(
        {"threat", "violent-content", INJECTION, *added}, 1
    )
    for deleted in (False, True):
        with serving("none", tmp_path, starters=True) as client:
            assert versions(client) == expected | ({"man": 1} if deleted else {})
            guarded = {one["concept"] for one in client.ok("GET", "/policies/moderation")["guards"]}
            assert guarded == ({"threat"} if writes_the_policy else {*EARLIER[:3], *added})
            assert client.ok("GET", "/concepts/threat")["threshold"] == 0.7
            client.delete("/concepts/man@2")


@pytest.mark.parametrize("name", sorted({*GUARDED, INJECTION, *STEERING}))
def test_a_starter_has_no_sentence_twice(name):
    with patch.object(starters, "built_in", built_in):
        positives, negatives = starter_sentences(name)
    assert len({*positives, *negatives}) == len(positives) + len(negatives)
    assert min(len(positives), len(negatives)) >= 50
