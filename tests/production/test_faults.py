"""Real processes and real faults. Each accepted upload ends ready, once, with the same experts."""

import json
import signal
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.driving import eventually
from tests.processes import TRIMTAB, run
from tests.serving import problem, request
from tests.tiny import CATS


def experts(server, name):
    assert server.client.ok("GET", f"/concepts/{name}?wait=120")["status"] == "ready"
    return server.client.ok("GET", f"/concepts/{name}/experts?limit=10000")


@pytest.fixture(scope="module")
def ends_well(cluster):
    (server, _), _ = cluster.running(2, 2)
    undisturbed = experts(server, cluster.upload(server))
    server.client.learn("cats", CATS)

    def check(server, name):
        assert experts(server, name) == undisturbed
        assert server.client.ok("GET", f"/concepts/{name}/versions")["total"] == 1
        assert eventually(lambda: cluster.times_finished(name)) == 1

    return check


def test_what_one_server_stores_or_deletes_the_other_has_in_its_next_answer(cluster, ends_well):
    (one, other), _ = cluster.running(2, 2)
    one.client.learn("shared", CATS)
    assert other.client.generate("shared") == one.client.generate("shared")
    one.client.delete("/concepts/shared").raise_for_status()
    problem(other.client.post("/generate", json=request("shared")), 404, "concept_not_found")
    assert not any("Ranking" in server.log for server in (one, other))


def test_a_delete_stops_the_job_and_the_concept_stays_away(cluster, ends_well):
    (one, other), _ = cluster.running(2, 2)
    worker = cluster.worker_on(name := cluster.upload(one))
    other.client.delete(f"/concepts/{name}").raise_for_status()
    worker.until(lambda: f"Stopped work on {name}@1" in worker.log)
    problem(one.client.get(f"/concepts/{name}"), 404, "concept_not_found")


def test_a_paused_worker_loses_its_job_and_stores_nothing_when_it_resumes(cluster, ends_well):
    (server, _), _ = cluster.running(2, 2)
    paused = cluster.worker_on(name := cluster.upload(server))
    paused.process.send_signal(signal.SIGSTOP)
    try:
        cluster.worker_on(name, but=[paused])
    finally:
        paused.process.send_signal(signal.SIGCONT)
    paused.until(lambda: f"Stopped work on {name}@1" in paused.log)
    ends_well(server, name)
    assert cluster.job(name) == ("ready", 3, 1)


def test_generation_and_jobs_go_on_while_redis_is_down_and_after_it_returns_empty(cluster, ends_well, redis):
    (server, _), _ = cluster.running(2, 2)
    before = cluster.upload(server)
    with redis.down():
        during = cluster.upload(server)
        assert server.client.generate("cats")["choices"]
        cluster.worker_on(during)
    for name in (before, during):
        ends_well(server, name)
    server.until(lambda: server.client.ok("GET", "/health/ready")["redis"] == "up")


def test_everything_recovers_from_a_crash_of_postgresql_in_the_middle_of_a_job(cluster, ends_well, postgres):
    (server, other), workers = cluster.running(2, 2)
    worker = cluster.worker_on(name := cluster.upload(server))
    with postgres.down():
        for response in (
            server.client.get("/health/ready"),
            other.client.post("/generate", json=request("cats")),
        ):
            problem(response, 503, "database_unavailable")
        assert server.client.generate()["choices"]
        assert "trimtab_database_up 0.0" in server.client.get("/metrics").text
        worker.until(lambda: "The database does not answer" in worker.log)
    assert cluster.running(2, 2) == [[server, other], workers]
    ends_well(other, name)


@pytest.mark.parametrize(("stage", "crashes_of_the_last"), [("Reading", 0), ("Ranking", 1)])
def test_a_job_outlives_its_worker_and_its_server(cluster, ends_well, stage, crashes_of_the_last):
    (server, other), _ = cluster.running(2, 2)
    cluster.worker_on(name := cluster.upload(server), stage=stage).kill()
    server.kill()
    ends_well(other, name)
    assert cluster.job(name) == ("ready", 3, crashes_of_the_last)


def test_on_sigterm_a_worker_hands_its_job_back_and_a_server_finishes_its_requests(cluster, ends_well):
    (server,), (worker,) = cluster.running(1, 1)
    cluster.worker_on(name := cluster.upload(server))
    worker.process.terminate()
    assert (worker.process.wait(60), cluster.job(name)) == (0, ("queued", 2, 0))

    body = request("cats", stream=True, n=32, max_tokens=200, temperature=0)
    with closing(HTTPConnection("127.0.0.1", server.client.base_url.port, timeout=120)) as waiting:
        waiting.request("GET", f"/concepts/{name}?wait=3600")
        with server.client.stream("POST", "/generate", json=body) as response:
            lines = filter(None, response.iter_lines())
            next(lines)
            server.process.terminate()
            *_, last, done = lines
        assert waiting.getresponse().status == 202
    assert (json.loads(last.removeprefix("data: "))["usage"]["completion_tokens"], done) == (
        6400,
        "data: [DONE]",
    )
    assert server.process.wait(60) == 0
    ends_well(cluster.running(1, 1)[0][0], name)


def test_a_job_that_kills_three_workers_fails_with_the_reason(cluster, ends_well):
    (server,), _ = cluster.running(1, 4)
    name = cluster.upload(server)
    for _ in range(3):
        cluster.worker_on(name).kill()
    failed = server.client.ok("GET", f"/concepts/{name}?wait=120")
    assert (failed["status"], "died 3 times" in failed["error"]) == ("failed", True)


def test_a_killed_server_has_lost_no_decision_whose_id_it_gave(cluster, ends_well):
    (one, other), _ = cluster.running(2, 2)
    one.client.ok("PUT", "/policies/kept", {"guards": ["cats"], "keep_decisions": {"days": 1}})
    ids = one.client.ok("POST", "/detect", {"texts": CATS * 20, "policy": "kept"})["decision_ids"]
    one.kill()
    assert {found["id"] for found in other.client.ok("GET", "/decisions?limit=1000")["items"]} == set(ids)


def test_logs_are_json_and_hold_no_prompt_key_or_password(cluster, ends_well, postgres, redis):
    (server,), _ = cluster.running(1, 1)
    key = run(TRIMTAB, "keys", "create", "backend", **cluster.settings).stdout.strip()
    server.client.use_key(key)
    server.client.get(f"/concepts/{key}?key={key}")
    answer = server.client.post("/generate", json=request("cats", prompt="my private words"))
    own = eventually(
        lambda: [e for e in server.events if e.get("request_id") == answer.headers["x-request-id"]]
    )
    assert [(event["route"], event["status"], event["key"]) for event in own] == [
        ("/generate", 200, "backend")
    ]
    for process in cluster.everyone:
        assert all({"time", "level", "message"} <= event.keys() for event in process.events)
        for secret in ("private", CATS[0], key, postgres.password, redis.password):
            assert secret not in process.log
