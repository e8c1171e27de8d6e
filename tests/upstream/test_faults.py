"""An upstream that is down, slow or broken gives an error, and never text that no guard has judged."""

import httpx
import pytest

from tests.backends import free_port
from tests.fakes import FAKE
from tests.serving import problem, serving
from tests.spotting import spot
from tests.upstream.asking import CHAT, HELLO, chat, error, events, said
from tests.upstream.scripted import BREAK, DONE, HANG, PING, Scripted, Whole, answer, chunk, stream


@pytest.fixture(scope="module")
def impatient(upstream, tmp_path_factory):
    settings = {"upstream_url": upstream.url, "upstream_timeout_seconds": 0.5, "max_body_bytes": 10_000}
    with serving(FAKE, tmp_path_factory.mktemp("data"), **settings) as client:
        spot(client, "zork")
        client.ok("PUT", "/policies/guarded", {"guards": ["zork"], "upstream_model": "theirs"})
        yield client


@pytest.mark.parametrize("streamed", [False, True])
def test_an_upstream_that_is_down_gives_502(tmp_path, streamed):
    with serving(FAKE, tmp_path, upstream_url=f"http://127.0.0.1:{free_port()}/v1") as client:
        client.ok("PUT", "/policies/guarded", {"upstream_model": "theirs"})
        assert error(chat(client, stream=streamed)) == (502, "upstream_failed")


@pytest.mark.parametrize(("reply", "streamed"), [(HANG, False), (HANG, True), ([HANG], True)])
def test_an_upstream_that_is_silent_gives_504_and_is_left(impatient, upstream, reply, streamed):
    upstream.will(reply)
    assert error(chat(impatient, stream=streamed)) == (504, "upstream_timeout")
    assert upstream.asked[0].left.wait(60)


@pytest.mark.parametrize(
    ("reply", "streamed"),
    [
        (Whole(b"<html>zork</html>"), False),
        (Whole({"response": "zork"}), False),
        (Whole({"choices": ["zork"]}), False),
        (Whole(b'{"choices": [', headers={"Content-Length": 99, "Connection": "close"}), False),
        (answer("a" * 20_000), False),
        (stream("zork"), False),
        (answer("zork"), True),
        ([BREAK], True),
        (["zork"], True),
    ],
)
def test_an_answer_that_cannot_be_read_gives_502_and_is_not_quoted(impatient, upstream, reply, streamed):
    upstream.will(reply)
    response = chat(impatient, stream=streamed)
    assert (error(response), "zork" in response.text) == ((502, "upstream_failed"), False)


@pytest.mark.parametrize(
    ("end", "code"),
    [
        ([BREAK], "upstream_failed"),
        ([], "upstream_failed"),
        (["{zork"], "upstream_failed"),
        ([HANG], "upstream_timeout"),
        ([{"error": {"message": "Out of memory", "code": "own"}}], "own"),
    ],
)
def test_a_stream_that_breaks_off_ends_with_an_error_and_without_what_was_held(
    impatient, upstream, end, code
):
    upstream.will([chunk("Fine. "), chunk("So zo"), *end])
    *chunks, last = events(chat(impatient, stream=True))
    assert (said(chunks), last["error"]["code"]) == (("Fine. ", None), code)


@pytest.mark.parametrize("end", [[DONE], [chunk({}, "stop")]])
def test_either_sign_of_a_streams_end_is_enough_and_the_rest_is_judged(impatient, upstream, end):
    for text, sent in (("So on", "So on"), ("So zork", "")):
        upstream.will([chunk(text), *end])
        assert said(events(chat(impatient, stream=True)))[0] == sent


def test_an_upstream_that_sends_keep_alives_is_waited_for(impatient, upstream):
    upstream.will([*[PING] * 20, *stream("Fine.")])
    assert said(events(chat(impatient, stream=True))) == ("Fine.", "stop")


def test_no_redirect_is_followed(impatient, upstream):
    with Scripted() as other:
        upstream.will(Whole(b"", 307, {"Location": f"{other.url}/chat/completions"}))
        assert (error(chat(impatient)), other.asked) == ((502, "upstream_failed"), [])


def test_a_caller_that_will_not_wait_cancels_the_upstreams_request(client, upstream):
    upstream.will(HANG)
    with pytest.raises(httpx.ReadTimeout):
        client.post(CHAT, json={"model": "guarded", "messages": HELLO}, timeout=1)
    assert upstream.asked[0].left.wait(60)


def test_the_served_model_answers_beside_the_upstream_and_never_in_its_place(impatient, upstream):
    upstream.will()
    assert chat(impatient, FAKE, max_tokens=2).json()["usage"]["completion_tokens"] == 2
    assert error(chat(impatient, FAKE, mirostat=1)) == (400, "invalid_request")
    refusal = impatient.post("/generate", json={"prompt": "a", "policy": "guarded"})
    assert "/v1/chat/completions" in problem(refusal, 422, "invalid_request")["detail"]
    assert upstream.asked == []
