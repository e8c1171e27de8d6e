"""Metrics, logs, and clients that read slowly."""

import json
import logging
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from tests.driving import eventually, gated
from tests.serving import request, serving
from trimtab.logs import configure_logs


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def send(client, body):
    """A request whose answer nobody reads, over a connection with almost no buffer."""
    connection, content = socket.socket(), json.dumps(body)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.connect(("127.0.0.1", client.base_url.port))
    head = "POST /generate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode())
    return connection


def test_the_counters_follow_the_answers(client):
    before = metrics(client)
    answer = client.generate(n=3, guards=[{"concept": "cats", "threshold": 0.1}])
    streamed = client.events(request())[-1]
    client.get("/concepts/no-such-thing")
    trips = sum(choice["guards"][0]["trips"] for choice in answer["choices"])
    expected = {
        ("trimtab_generated_tokens_total",): sum(
            one["usage"]["completion_tokens"] for one in (answer, streamed)
        ),
        ("trimtab_time_to_first_token_seconds_count",): 2,
        ("trimtab_guard_trips_total", "cats"): trips,
        ("trimtab_request_seconds_count", "GET", "/concepts/{name}", "404"): 1,
    }
    eventually(
        lambda: {name: metrics(client).get(name, 0) - before.get(name, 0) for name in expected} == expected
    )
    assert trips
    assert before["trimtab_jobs", "ready"] >= 2 * before["trimtab_database_up",] == 2


def test_the_gauges_show_the_batch_and_the_queue(engine_client):
    with gated(engine_client.engine) as gate, send(engine_client, request(n=3)):
        gate.wait()
        with send(engine_client, request()):
            eventually(lambda: metrics(engine_client)["trimtab_queue_depth",] == 1)
            assert metrics(engine_client)["trimtab_batch_size",] == 3


def test_a_client_that_does_not_read_its_stream_holds_nobody_up(tiny_gpt2, tmp_path):
    body = request(n=64, max_tokens=120, logprobs=20, stream=True)  # 9 MB, more than any socket buffers
    with serving(tiny_gpt2, tmp_path, max_logprobs=10**6) as client, send(client, body):
        eventually(lambda: client.engine.status.load.running)
        assert client.generate()["usage"]["completion_tokens"] == 12
        eventually(lambda: not client.engine.status.load.running)
        assert metrics(client)["trimtab_generated_tokens_total",] < 64 * 120  # the rest is still to be sent


def test_a_request_that_outlasts_a_shutdown_gets_a_503(tiny_gpt2, tmp_path):
    server = serving(tiny_gpt2, tmp_path, shutdown_seconds=0)
    with server as client, gated(client.engine) as gate, send(client, request()) as connection:
        gate.wait()
        client.server.should_exit = True
        assert connection.recv(12) == b"HTTP/1.1 503"


@pytest.mark.parametrize(("given", "kept"), [("abc-123", True), ("a b", False), ("a" * 65, False)])
def test_a_request_keeps_an_id_that_is_fit_for_a_log(client, given, kept):
    assert (client.get("/nowhere", headers={"X-Request-ID": given}).headers["x-request-id"] == given) == kept


@pytest.fixture
def events(capsys, monkeypatch):
    def read():
        lines.extend(map(json.loads, capsys.readouterr().err.splitlines()))
        return lines

    lines = []
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)
    return read


def test_a_failure_is_logged_under_its_requests_id_without_the_prompt(client, events, monkeypatch):
    configure_logs("json")
    monkeypatch.setattr(client.engine.model.tokenizer, "encode_prompt", int)  # its error quotes the text
    response = client.post(
        "/generate", json=request(prompt="my private words"), headers={"Connection": "close"}
    )
    own = response.headers["x-request-id"]
    eventually(lambda: len([event for event in events() if event.get("request_id") == own]) == 2)
    failure, line = (event for event in events() if event.get("request_id") == own)
    assert (line["route"], line["status"], failure["level"]) == ("/generate", 500, "ERROR")
    assert "encode_prompt" in failure["exc_info"]
    assert failure["exc_info"].endswith("ValueError")
    assert "private" not in json.dumps(events())


def test_a_connection_serves_the_next_request_after_a_500(client, monkeypatch):
    monkeypatch.setattr(client.engine.model.tokenizer, "encode_prompt", int)
    with closing(HTTPConnection("127.0.0.1", client.base_url.port)) as connection:  # it never tries again
        for _ in range(3):
            connection.request(
                "POST", "/generate", json.dumps(request()), {"Content-Type": "application/json"}
            )
            with connection.getresponse() as response:
                assert (response.status, response.will_close, bool(response.read())) == (500, False, True)


def test_a_database_error_is_logged_without_the_row_that_it_quotes(events):
    configure_logs("json")
    try:
        raise sa.exc.IntegrityError("INSERT", None, Exception("private")) from Exception("private")
    except Exception:
        logging.getLogger("trimtab").exception("Failed")
    assert events()[0]["exc_info"].split()[-1] == "IntegrityError"
    assert "Exception: private" not in events()[0]["exc_info"]
