"""No caller can stop the others: by size, by number, or by stalling."""

import json
import re
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.driving import eventually, gated
from tests.serving import connect, problem, request, serving
from tests.tiny import BOATS, CATS
from trimtab.api.parsing import shape

TIMEOUT, BODY = 0.5, 200_000


def head(length, key="", path="/generate"):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", "Content-Type: application/json"]
    lines += [f"Content-Length: {length}", *([f"Authorization: Bearer {key}"] if key else [])]
    return "\r\n".join([*lines, "", ""]).encode()


def opened(client, data):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    connection.sendall(data)
    return connection


def unbounded(schema, schemas, path):
    """The places in a schema where a list, a map or a text may be of any length."""
    if "$ref" in schema:
        name = schema["$ref"].split("/")[-1]
        yield from unbounded(schemas[name], schemas, name)
    kind, is_map = schema.get("type"), schema.get("additionalProperties") and "properties" not in schema
    bounds = {"string": {"maxLength", "enum", "const"}, "array": {"maxItems"}}.get(kind)
    if (bounds := {"maxProperties"} if is_map else bounds) and not bounds & schema.keys():
        yield path
    for name, field in schema.get("properties", {}).items():
        yield from unbounded(field, schemas, f"{path}.{name}")
    inner = [schema.get(key) for key in ("items", "additionalProperties", "propertyNames")]
    for one in (*inner, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(one, dict):
            yield from unbounded(one, schemas, f"{path}[]")


def json_routes(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                yield method, path, body["schema"]


def test_every_list_and_text_in_a_body_has_a_bound(client):
    document = client.ok("GET", "/openapi.json")
    schemas, routes = document["components"]["schemas"], list(json_routes(document))
    assert len(routes) == 14
    assert [place for _, path, schema in routes for place in unbounded(schema, schemas, path)] == []
    assert list(unbounded({"type": "array", "items": {"type": "string"}}, {}, "a")) == ["a", "a[]"]


@pytest.mark.parametrize(
    ("junk", "named"), [("[" * 99 + "]" * 99, "Nesting"), (json.dumps([{}] * 200_000), "Arrays, objects")]
)
def test_every_route_measures_a_body_before_it_parses_it(client, junk, named):
    for method, path, _ in json_routes(client.ok("GET", "/openapi.json")):
        headers = {"Content-Type": "application/json"}
        unclosed = f'{{"junk": {junk}'
        assert (
            named
            in client.request(method, re.sub("{.*?}", "cats", path), content=unclosed, headers=headers).text
        )


def test_brackets_in_strings_do_not_count_wherever_a_slice_ends(monkeypatch):
    text = json.dumps({"a": ['[{"\\', {"]\\\\": "é:,"}], "b": [[[]]]})
    for size in range(1, len(text) + 1):
        monkeypatch.setattr("trimtab.api.parsing._SLICE", size)
        assert tuple(vars(shape(text)).values()) == (4, 9, 2)


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [
        ("/generate", request(guards=[0] * 1000), "limit_exceeded"),
        ("/generate", request(interventions=[0] * 1000), "limit_exceeded"),
        ("/generate", request(prompt="a" * 10**5), "context_exceeded"),
        ("/concepts", {"name": "word", "positives": ["a" * 1_000_001], "negatives": BOATS}, "limit_exceeded"),
        ("/detect", {"texts": ["😀" * 10**6], "concepts": ["cats"]}, "limit_exceeded"),
    ],
)
def test_what_is_too_long_is_refused_for_its_length_and_not_for_its_items(client, path, body, code):
    problem(client.post(path, json=body), 422, code)


@pytest.fixture(scope="module")
def impatient(tiny_gpt2, tmp_path_factory):
    limits = {"client_timeout_seconds": TIMEOUT, "max_logprobs": 10**6}
    with serving(tiny_gpt2, tmp_path_factory.mktemp("data"), **limits) as client:
        yield client


@pytest.mark.parametrize("sent", [b"", b"GET /info HTTP/1.1\r\nHost: loc"])
def test_a_connection_without_a_whole_request_is_closed(impatient, sent):
    with opened(impatient, sent) as connection:
        assert connection.recv(1) == b""


def test_a_body_that_stops_gets_a_408_and_loses_its_connection(impatient):
    with opened(impatient, head(1000) + b'{"prompt"') as connection, connection.makefile("rb") as answer:
        text = answer.read()
    assert (text[:12], b"request_timeout" in text) == (b"HTTP/1.1 408", True)


def test_a_slow_answer_is_not_a_stalled_client(impatient):
    with ThreadPoolExecutor(1) as pool, gated(impatient.engine) as gate:
        answer = pool.submit(impatient.generate)
        gate.wait()
        for _ in range(2):  # two time-outs pass
            with opened(impatient, b"") as idle:
                idle.recv(1)
    assert answer.result()["usage"]["completion_tokens"] == 12


def test_a_client_that_never_reads_its_answer_is_dropped(impatient):
    body = json.dumps(request(n=64, max_tokens=120, logprobs=20, stream=True)).encode()
    connections = impatient.server.server_state.connections
    with opened(impatient, head(len(body)) + body) as connection:
        address = connection.getsockname()
        for expected in (True, False):
            eventually(lambda e=expected: any(one.client == address for one in list(connections)) == e)


@pytest.fixture(scope="module")
def keyed(tiny_gpt2, tmp_path_factory):
    limits = {"max_body_bytes": BODY, "max_bytes_in_flight": 2 * BODY, "max_batch": 8, "max_queue": 4}
    with serving(tiny_gpt2, folder := tmp_path_factory.mktemp("data"), **limits) as client:
        client.folder, client.greedy = folder, client.keys.create("greedy", "manage")
        client.use_key(client.keys.create("modest", "manage"))
        client.learn("cats", CATS)
        yield client


def test_one_keys_bodies_may_take_half_of_the_bytes_in_flight(keyed):
    large = json.dumps(request()).ljust(BODY // 2)

    def status(key=None):
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        return keyed.post("/generate", content=large, headers=headers).status_code

    def statuses():
        """Tried again if the stalled body arrives second, since it is then the one that is refused."""
        with opened(keyed, head(BODY, keyed.greedy) + b" " * (BODY - 1)):
            return status(), status(keyed.greedy), status()

    eventually(lambda: statuses() == (200, 503, 200))
    eventually(lambda: status(keyed.greedy) == 200)


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_small_request_passes_another_keys_full_queue(keyed, exclusive):
    body = json.dumps(request(n=128, max_tokens=300, exclusive=exclusive)).encode()
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(opened(keyed, head(len(body), keyed.greedy) + body))
        eventually(lambda: keyed.engine.status.load.waiting >= 4)
        assert keyed.generate(max_tokens=4)["usage"]["completion_tokens"] == 4
        assert keyed.engine.status.load.waiting >= 4
    eventually(lambda: not keyed.engine.status.load.running)


def test_writers_that_wait_for_a_locked_file_leave_reads_and_health_alone(keyed):
    with ExitStack() as stack:
        lock = stack.enter_context(
            closing(sqlite3.connect(keyed.folder / "trimtab.db", isolation_level=None))
        )
        lock.execute("BEGIN IMMEDIATE")
        put = head(2, keyed.greedy, "/policies/p").replace(b"POST", b"PUT") + b"{}"
        writers = [stack.enter_context(opened(keyed, put)) for _ in range(45)]
        eventually(lambda: len(keyed.server.server_state.tasks) >= 45)
        with connect(keyed.base_url.port) as reader:
            for path in ("/health/ready", "/policies", "/concepts/cats"):
                assert reader.get(path, headers=keyed.headers, timeout=20).status_code == 200
        lock.execute("ROLLBACK")
        assert {one.recv(12) for one in writers} == {b"HTTP/1.1 200"}


def test_a_cache_smaller_than_the_context_is_the_context_everywhere(tiny_gpt2, tmp_path):
    with serving(tiny_gpt2, tmp_path, cache_tokens=100) as client:
        client.learn("cats", CATS)
        assert client.ok("GET", "/info")["context_length"] == 100
        for path, body in (
            ("/generate", {"prompt": "7" * 101}),
            ("/probabilities", {"prompts": ["7" * 101]}),
        ):
            assert problem(client.post(path, json=body), 422, "context_exceeded")["context_length"] == 100

        chat = {"model": tiny_gpt2, "messages": [{"role": "user", "content": "7"}]}
        plain, guarded = (
            client.ok("POST", "/v1/chat/completions", chat | {"guards": guards})["usage"]["total_tokens"]
            for guards in ([], [{"concept": "cats", "threshold": 1.0}])
        )
        assert guarded == plain == 100
