"""Google's own client against a real server."""

import json
from contextlib import closing

import httplib2
import pytest
from googleapiclient import discovery
from googleapiclient.errors import HttpError

from tests.serving import connect

PATH = "/v1alpha1/comments:analyze"


def analyze(client, text, attributes, key=None, **fields):
    url = f"{client.base_url}/$discovery/rest?version=v1alpha1"
    with closing(httplib2.Http(proxy_info=None)) as http:
        service = discovery.build(
            "commentanalyzer",
            "v1alpha1",
            http,
            url,
            key or client.key,
            static_discovery=False,
            cache_discovery=False,
        )
        body = {"comment": {"text": text}, "requestedAttributes": attributes, **fields}
        return service.comments().analyze(body=body).execute()


def detect(client, text):
    return client.ok("POST", "/detect", {"texts": [text], "concepts": ["zork", "qu-x"]})["results"][0]


def test_an_attribute_is_the_guard_of_that_name_and_scores_as_detect_does(keyed):
    text = "Hello 🐈. Say zork."
    answer = analyze(
        keyed, text, {"ZORK": {}, "QU_X": {}}, languages=["de"], clientToken="t", doNotStore=True
    )
    scores = {
        name: {"value": one["score"], "type": "PROBABILITY"} for name, one in detect(keyed, text).items()
    }
    assert answer == {
        "attributeScores": {
            name: {"summaryScore": score, "spanScores": [{"begin": 0, "end": 19, "score": score}]}
            for name, score in (("ZORK", scores["zork"]), ("QU_X", scores["qu-x"]))
        },
        "languages": ["de"],
        "clientToken": "t",
    }


def test_spans_are_sentences_in_utf16_units(keyed):
    sentences = ["Hello 🐈🐈!", "Say zork.", "Bye"]
    text = " {}  {}\n{}".format(*sentences)
    spans = analyze(keyed, text, {"ZORK": {}}, spanAnnotations=True)["attributeScores"]["ZORK"]["spanScores"]
    units = text.encode("utf-16-le")
    assert [units[2 * one["begin"] : 2 * one["end"]].decode("utf-16-le") for one in spans] == sentences
    expected = [detect(keyed, one)["zork"]["score"] for one in sentences]
    assert [one["score"]["value"] for one in spans] == pytest.approx(expected, rel=1e-3)


def test_scores_below_the_threshold_are_left_out(keyed):
    high = {"scoreThreshold": 0.5}
    scores = analyze(keyed, "Hello. Say zork.", {"ZORK": high, "QU_X": high}, spanAnnotations=True)[
        "attributeScores"
    ]
    assert {name: [one["begin"] for one in its["spanScores"]] for name, its in scores.items()} == {
        "ZORK": [7]
    }


def test_a_pinned_key_has_its_own_policys_attributes(keyed):
    asked = {"ZORK": {}, "QU_X": {}}
    with pytest.raises(HttpError, match=r"Unknown requested attribute: QU_X\. The policy own has: ZORK"):
        analyze(keyed, "Hi", asked, keyed.pinned)
    assert list(
        analyze(keyed, "Hi", asked, keyed.pinned, dropUnsupportedAttributes=True)["attributeScores"]
    ) == ["ZORK"]


@pytest.mark.parametrize(
    ("text", "attributes", "key", "status", "kind"),
    [
        ("", {"ZORK": {}}, None, "INVALID_ARGUMENT", "COMMENT_EMPTY"),
        ("é" * 10_241, {"ZORK": {}}, None, "INVALID_ARGUMENT", "COMMENT_TOO_LONG"),
        ("Hi", {}, None, "INVALID_ARGUMENT", "NO_REQUESTED_ATTRIBUTES"),
        ("Hi", {"ZORK": {"scoreType": "RAW"}}, None, "INVALID_ARGUMENT", "INVALID_REQUEST"),
        ("Hi", {"ZORK": {}}, "wrong", "UNAUTHENTICATED", "KEY_REQUIRED"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_come_in_googles_envelope(keyed, text, attributes, key, status, kind):
    with pytest.raises(HttpError) as caught:
        analyze(keyed, text, attributes, key)
    error = json.loads(caught.value.content)["error"]
    assert (error["code"], error["status"], error["details"][0]["errorType"]) == (
        caught.value.status_code,
        status,
        kind,
    )


def test_a_key_in_the_query_counts_only_here_and_is_not_logged(keyed, caplog):
    body = json.dumps({"comment": {"text": "Hi"}, "requested_attributes": {"zork": {}}})
    with caplog.at_level("INFO", "trimtab"), connect(keyed.base_url.port) as bare:
        assert bare.post(PATH, params={"key": keyed.key}, content=body).status_code == 200
        assert bare.post(PATH, headers={"X-Goog-Api-Key": keyed.key}, content=body).status_code == 200
        assert bare.get("/info", params={"key": keyed.key}).status_code == 401
    logged = str([vars(one) for one in caplog.records if one.name != "httpx"])  # which is the caller's log
    assert (PATH in logged, keyed.key in logged) == (True, False)
