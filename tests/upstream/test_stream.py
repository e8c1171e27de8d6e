"""A stream from the upstream: what is held back, what is never sent, and when the upstream is left."""

import json
import random
import threading
from itertools import combinations
from unittest.mock import patch

import pytest

from tests.tiny import BOATS, CATS, RAIN
from tests.upstream.asking import CHAT, HELLO, chat, events, said
from tests.upstream.scripted import DONE, HANG, USAGE, call, chunk, stream


def streamed(client, policy="guarded", **fields):
    return events(chat(client, policy, stream=True, **fields))


def cut(text, places):
    return [text[start:end] for start, end in zip([0, *places], [*places, len(text)], strict=True)]


def test_a_clean_stream_comes_chunk_for_chunk(client, upstream):
    *steps, done = stream(
        {"reasoning_content": "Hm."}, "Hi 🐈\u2028", ". How", " are you?", call('{"a"'), call(": 1}")
    )
    steps.append(steps[0] | {"choices": [], "usage": USAGE})
    upstream.will([*steps, done])
    ours = streamed(client)
    assert ours[-2]["choices"][0].pop("guards")[0]["trips"] == 0
    assert ours == steps


def test_a_flagged_word_is_never_sent_wherever_the_chunks_are_cut(client, upstream):
    before = "It is fine. "
    text = f"{before}So zork it. And more."
    start = text.index("zork")
    within = [list(one) for size in (2, 3, 4, 5) for one in combinations(range(start, start + 5), size)]
    for places in [[], *([at] for at in range(1, len(text))), *within, list(range(1, len(text)))]:
        upstream.will(stream(*cut(text, places)))
        sent, reason = said(streamed(client))
        assert (before.startswith(sent), reason) == (True, "content_filter"), places
    assert sent == before


@pytest.mark.parametrize(
    "deltas",
    [
        [{"reasoning_content": "A zo"}, {"reasoning_content": "rk"}, "Fine."],
        [{"refusal": "zo"}, {"refusal": "rk"}],
        [call('{"a": "It is. Z\\u00'), call('6frk. Yes"}')],
        ["word " * 60, "zo", "rk", " word" * 60],
    ],
)
def test_every_field_of_a_stream_is_judged(client, upstream, deltas):
    upstream.will(stream(*deltas))
    chunks = streamed(client)
    last = chunks[-1]["choices"][0]
    assert (last["finish_reason"], last.pop("guards")[0]["trips"]) == ("content_filter", 1)
    assert "zo" not in json.dumps(chunks).lower()
    assert "6frk" not in json.dumps(chunks)


def test_json_that_was_asked_for_is_judged_without_its_escapes(client, upstream):
    upstream.will(stream('{"a": "Fine. So ', "\\u007a", 'ork. Yes."}'))
    assert said(streamed(client, response_format={"type": "json_object"})) == ("", "content_filter")


def test_a_streams_score_is_the_one_that_detect_gives_its_text(client, upstream):
    rng = random.Random(0)
    for count in (1, 2, 7, 30):
        text = rng.choice([" ", "\n\n"]).join(rng.choices(CATS + BOATS + RAIN, k=count))
        upstream.will(stream(*cut(text, sorted(rng.sample(range(1, len(text)), len(text) // 4)))))
        (report,) = streamed(client)[-1]["choices"][0]["guards"]
        (found,) = client.ok("POST", "/detect", {"texts": [text], "concepts": ["zork"]})["results"]
        assert report["answer"]["score"] == pytest.approx(found["zork"]["score"], rel=1e-3)


@pytest.mark.parametrize(
    ("policy", "pieces"),
    [
        ("guarded", ["It is fine.", " And"]),
        ("guarded", ["word " * 30, "word " * 20]),
        ("watched", ["It"]),
        ("open", ["It"]),
    ],
)
def test_text_is_sent_as_soon_as_it_can_be_judged(client, upstream, policy, pieces):
    seen = threading.Event()
    upstream.will([*map(chunk, pieces), seen, chunk("zork", "stop"), DONE])
    with client.stream("POST", CHAT, json={"model": policy, "messages": HELLO, "stream": True}) as response:
        lines = response.iter_lines()
        assert json.loads(next(lines).removeprefix("data: ")) == chunk(pieces[0])
        seen.set()
        assert '"trips": 1' in "".join(lines) or policy == "open"


def test_a_trip_cancels_the_upstreams_request_and_adds_the_policys_text(client, upstream):
    upstream.will([*map(chunk, ["Fine.", " So zork.", " And"]), HANG])
    assert said(streamed(client, "polite")) == ("Fine. Sorry.", "content_filter")
    assert upstream.asked[0].left.wait(60)


def test_one_choice_is_blocked_and_the_other_goes_on(client, upstream):
    steps = [chunk("zork. A", index=1), chunk("One. "), chunk("zork", index=1), chunk("Two.", "stop")]
    upstream.will([*steps, HANG])
    chunks = streamed(client, n=2)
    assert [said(chunks, index) for index in (0, 1)] == [("One. Two.", "stop"), ("", "content_filter")]


def test_a_completions_stream_sees_the_word_that_its_prompt_begins(client, upstream):
    pieces = [{"choices": [{"index": 0, "text": text, "finish_reason": None}]} for text in ("r", "k. ", "So")]
    upstream.will([*pieces, HANG])
    body = {"model": "guarded", "prompt": "Say zo", "stream": True}
    ((choice,),) = [one["choices"] for one in events(client.post("/v1/completions", json=body))]
    assert (choice["text"], choice["finish_reason"]) == ("", "content_filter")


def test_a_caller_that_leaves_cancels_the_upstreams_request(client, upstream):
    upstream.will([chunk("Fine. "), chunk("And"), HANG])
    with client.stream(
        "POST", CHAT, json={"model": "guarded", "messages": HELLO, "stream": True}
    ) as response:
        next(response.iter_lines())
    assert upstream.asked[0].left.wait(60)


def test_the_start_of_a_phrase_is_not_sent_when_a_long_sentence_is_judged_early(client, upstream):
    for count in range(30, 70, 3):
        upstream.will(stream(*["word "] * count, "so ", "zork ", *["word "] * 30))
        sent, reason = said(streamed(client))
        assert (len(sent) <= 5 * count - 40, reason) == (True, "content_filter"), count


def test_markup_that_spans_a_sentences_end_hides_nothing(client, upstream):
    upstream.will(stream(*"It is fine. So zo<b title='One. Two. Three'></b>rk it. And more."))
    sent, reason = said(streamed(client))
    assert ("rk" in sent, reason) == (False, "content_filter")


def test_a_chunk_that_has_its_text_twice_is_read_once(client, upstream):
    """Together's chunks have `text` beside `delta`."""
    for last, reason in (("ne.", "stop"), ("rk.", "content_filter")):
        upstream.will([*(chunk(one, text=one) for one in ("So z", "o", last)), chunk({}, "stop"), DONE])
        assert said(streamed(client))[1] == reason
    upstream.will([*(chunk(one, text=one) for one in ("One", " two.")), chunk({}, "stop"), DONE])
    body = {"model": "guarded", "input": "Hi.", "stream": True}
    assert '"text": "One two."' in client.post("/v1/responses", json=body).text


def test_a_blocked_stream_has_the_upstreams_usage_or_else_an_estimate(client, upstream):
    *steps, done = stream("Fine. ", "So zork. ", "And")
    asked = {"stream_options": {"include_usage": True}}
    upstream.will([*steps, steps[0] | {"choices": [], "usage": USAGE}, done])
    with patch("trimtab.upstream.relay._USAGE_SECONDS", 60):
        *chunks, last = streamed(client, **asked)
    assert (said(chunks), last["choices"], last["usage"]) == (("Fine. ", "content_filter"), [], USAGE)
    upstream.will([*steps[:-1], HANG])
    estimate = {"prompt_tokens": 2, "completion_tokens": 3, "total_tokens": 5, "estimated": True}
    assert streamed(client, **asked)[-1]["usage"] == estimate
    assert upstream.asked[0].left.wait(60)
