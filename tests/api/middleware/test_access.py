"""Keys, their scopes and their rates."""

import re

import pytest
import sqlalchemy as sa

from tests.driving import eventually
from tests.fakes import FAKE
from tests.serving import problem, serving
from trimtab.store.tables import api_keys

PUBLIC = {("get", "/health/live"), ("get", "/health/ready"), ("get", "/$discovery/rest")}
MANAGING = {
    ("post", "/concepts"),
    ("patch", "/concepts/{name}"),
    ("delete", "/concepts/{name}"),
    ("get", "/concepts/{name}/sentences"),
    ("get", "/concepts/{name}/questions"),
    ("delete", "/concepts/{name}/unlabelled"),
    ("put", "/policies/{name}"),
    ("delete", "/policies/{name}"),
    ("post", "/audits"),
    ("post", "/audits/{id}/resume"),
    ("delete", "/audits/{id}"),
    ("post", "/concepts/batch"),
    ("post", "/concepts/import"),
    ("get", "/concepts/{name}/export"),
    *((method, "/scans") for method in ("post", "get")),
    *((method, f"/{kind}/{{id}}") for method in ("get", "delete") for kind in ("scans", "decisions")),
    ("post", "/scans/preview"),
    ("get", "/scans/{id}/results"),
    ("get", "/keys"),
    ("get", "/decisions"),
    ("delete", "/decisions"),
    ("get", "/decisions/counts"),
    ("get", "/decisions/marks"),
    *((method, "/decisions/{id}/marks/{concept}") for method in ("put", "delete")),
}


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


@pytest.fixture
def server(tmp_path):
    with serving(FAKE, tmp_path) as client:
        yield client


def test_every_route_refuses_a_missing_key_and_one_of_too_small_a_scope(server):
    use, manage = (server.keys.create(scope, scope) for scope in ("use", "manage"))
    eventually(lambda: server.get("/info").status_code == 401)
    eventually(lambda: server.get("/info", headers=bearer(manage)).is_success)
    callers = [{}, bearer("wrong"), {"Authorization": f"Basic {manage}"}, bearer(use), bearer(manage)]
    paths = server.ok("GET", "/openapi.json")["paths"]
    routes = {(method, path): operation for path in paths for method, operation in paths[path].items()}
    for (method, path), operation in routes.items():
        answers = [server.request(method, re.sub("{.*?}", "x", path), headers=h, json={}) for h in callers]
        refusals = [answer.status_code if answer.status_code in (401, 403) else None for answer in answers]
        if (method, path) in PUBLIC:
            assert (refusals, "security" in operation) == ([None] * 5, False)
            continue
        managing = (method, path) in MANAGING
        assert refusals == [401, 401, 401, 403 if managing else None, None], (method, path)
        assert answers[0].headers["www-authenticate"].split()[0] == "Bearer"
        assert any("manage" in one["key"] for one in operation["security"]) == managing
    assert routes.keys() > PUBLIC | MANAGING


def test_with_a_key_any_host_will_do_and_the_docs_page_needs_none(server):
    server.use_key(server.keys.create("a", "use"))
    assert server.get("/info", headers={"Host": "api.example", "Origin": "https://app.example"}).is_success
    del server.headers["Authorization"]
    links = re.findall(r'(?:src|href)="([^"]+)"', server.get("/docs").text)
    assert [server.get(link).status_code for link in links] == [200] * 3
    problem(server.get("/nowhere"), 401, "key_required")
    problem(server.post("/generate", content="{"), 401, "key_required")


def test_the_server_stays_shut_when_its_last_key_is_revoked_or_even_erased(server):
    server.use_key(server.keys.create("a", "use"))
    server.keys.revoke("a")
    eventually(lambda: server.get("/info").status_code == 401)
    problem(server.get("/info", headers={"Authorization": ""}), 401, "key_required")
    server.use_key(server.keys.create("b", "use"))
    with server.keys.database.write() as connection:
        connection.execute(sa.delete(api_keys))
    eventually(lambda: server.get("/info").status_code == 401)


def test_keys_outlast_the_database_only_for_a_while(postgres, tmp_path, monkeypatch):
    with serving(FAKE, tmp_path, database_url=postgres.new_database()) as client:
        client.use_key(client.keys.create("a", "use"))
        with postgres.down():
            assert client.generate()["choices"]
            problem(client.get("/info", headers=bearer("wrong")), 401, "key_required")
            monkeypatch.setattr("trimtab.service.keys._TRUSTED_SECONDS", 1)
            eventually(lambda: client.get("/info").status_code == 503)
        eventually(lambda: client.get("/info").is_success)


def statuses(clients, secret):
    return [client.get("/info", headers=bearer(secret)).status_code for client in clients]


def test_each_key_has_its_own_rate(tmp_path):
    with serving(FAKE, tmp_path, max_requests_per_minute=3) as client:
        assert statuses([client] * 4, "none is needed yet") == [200] * 4
        first, second = (client.keys.create(name, "use") for name in "ab")
        client.use_key(client.keys.create("c", "use"))
        assert statuses([client] * 4, first) == [200, 200, 200, 429]
        refusal = client.get("/info", headers=bearer(first))
        assert problem(refusal, 429, "rate_limited")["limit"] == 3
        assert 1 <= int(refusal.headers["retry-after"]) <= 60
        assert statuses([client], second) == [200]
        assert client.get("/health/ready", headers=bearer(first)).is_success


@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_servers_share_a_rate_through_redis_and_count_alone_without_it(redis, tmp_path, fault, monkeypatch):
    monkeypatch.setattr("trimtab.store.redis._SILENCE_SECONDS", 2)  # for a busy machine
    settings = {"redis_url": redis.url, "max_requests_per_minute": 3}
    with serving(FAKE, tmp_path, **settings) as one, serving(FAKE, tmp_path, **settings) as other:
        first, second, last = (one.keys.create(name, "use") for name in "abc")
        one.use_key(last)
        other.use_key(last)
        assert statuses([one, other] * 2, first) == [200, 200, 200, 429]
        with getattr(redis, fault)():
            assert statuses([one] * 4 + [other], second) == [200, 200, 200, 429, 200]
            assert one.ok("GET", "/health/ready") == {"status": "ok", "redis": "down"}
        eventually(lambda: one.ok("GET", "/health/ready")["redis"] == "up")
