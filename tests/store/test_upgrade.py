"""Databases of earlier releases, built by their own migrations and filled as those releases filled them."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
import safetensors.torch
import sqlalchemy as sa
import torch
from alembic import command
from alembic.config import Config
from typer.testing import CliRunner

from tests.serving import problem, request, serving
from tests.store.test_store import ConceptJobs, finish, models
from tests.tiny import BOATS, CATS, RAIN
from trimtab.cli import app
from trimtab.jobs.worker import Worker
from trimtab.model.checkpoint import read_checkpoint
from trimtab.store.audits import AuditStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.database import Database, open_database
from trimtab.store.decisions import DecisionStore
from trimtab.store.jobs import JobStore
from trimtab.store.keys import KeyStore
from trimtab.store.marks import MarkStore
from trimtab.store.paging import Paging
from trimtab.store.policies import PolicyStore
from trimtab.store.tensor_store import TensorStore

LAYER = "transformer.h.0.mlp.c_fc"
CONTRAST = {"sides": [{"name": name, "words": [name], "concept": "pets@1", "cues": []} for name in "ab"]}
TERMS = {"top_k": 10, "tolerance": 0.01, "max_k": 3, "samples": 1, "max_tokens": 4, "seed": 0}
TABLES = ("concepts", "versions", "sentences", "experts", "jobs", "negative_pools")


@pytest.fixture
def file(tiny_gpt2, tmp_path):
    """`pets` has been rolled back from version 2 to 1. `theirs` is for other weights."""
    file, ours = tmp_path / "trimtab.db", read_checkpoint(tiny_gpt2).info.fingerprint
    config = Config()
    config.set_main_option("script_location", "trimtab_migrations:")
    with sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")

        def insert(table, *values):
            connection.exec_driver_sql(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)

        insert("concepts", "pets", 2)
        insert("concepts", "theirs", 1)
        insert("negative_pools", ours, json.dumps([f"{text} {n}" for text in BOATS for n in range(43)]))
        versions = [("pets", 1, ours, 3, CATS), ("pets", 2, ours, 2, RAIN), ("theirs", 1, "other", 1, CATS)]
        for key, (name, number, fingerprint, activation, positives) in enumerate(versions, start=1):
            identity = (key, name, number, "tiny", fingerprint, f"digest {key}", True, activation)
            insert("versions", *identity, 6, 6, 0, 20, 0.9, '["A warning."]', "2026-12-01 10:00:00.000000")
            insert("jobs", key, key, "ready", 1.0, 1, 0, None)
            for position, text in enumerate(positives + BOATS):
                insert("sentences", key, position, text, text in positives, "upload", True)
            for rank in range(1, 21):
                insert("experts", key, rank, LAYER, rank + key, 0.9, 0.8, 4.0)
    return file


def contents(file):
    with closing(sqlite3.connect(file)) as database:
        database.row_factory = sqlite3.Row
        return {table: [dict(row) for row in database.execute(f"SELECT * FROM {table}")] for table in TABLES}


def test_every_value_survives_the_migration(file):
    before = contents(file)
    open_database(None, file.parent).close()
    after = contents(file)
    for version in after["versions"]:
        summary = json.loads(version["summary"])
        version |= summary | {"warnings": json.dumps(summary["warnings"])}
    for job in after["jobs"]:  # a version now names its job, where the job named it
        (job["version_id"],) = (
            version["id"] for version in after["versions"] if version["job_id"] == job["id"]
        )
    for table, rows in after.items():
        assert [{name: row[name] for name in before[table][0]} for row in rows] == before[table]


def test_it_moves_into_an_empty_postgresql_and_goes_on_from_there(tiny_gpt2, file, postgres):
    url = postgres.new_database()

    def move():
        arguments = ["migrate", "--from-sqlite", str(file)]
        return CliRunner().invoke(app, arguments, env={"TRIMTAB_DATABASE_URL": url})

    def shown(client):
        for reference in ("pets@1", "pets@2", "theirs"):
            client.ok("GET", f"/concepts/{reference}?wait=60")
        pages = [client.ok("GET", f"/concepts/pets/{part}") for part in ("versions", "sentences", "experts")]
        return pages, client.generate({"concept": "pets"}, guards=["pets"])

    with serving(tiny_gpt2, file.parent) as client:
        before = shown(client)
    assert move().exit_code == 0
    assert "must be empty" in move().stderr
    with serving(tiny_gpt2, file.parent, database_url=url) as client:
        assert shown(client) == before
        assert client.learn("pets", CATS[1:])["version"] == 3


def test_its_concepts_steer_throughout_and_get_the_rest_by_themselves(tiny_gpt2, file, monkeypatch):
    experts = contents(file)["experts"]
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "_main", lambda _: None)
        with serving(tiny_gpt2, file.parent, max_queued_jobs=1) as client:
            before = client.generate("pets")
            assert before["interventions"][0]["version"] == 1
            assert before["choices"] != client.generate()["choices"]
            problem(client.post("/generate", json=request(guards=["pets"])), 409, "concept_not_ready")
            assert client.post(
                "/concepts", json={"name": "new", "positives": CATS, "negatives": BOATS}
            ).is_success

    with serving(tiny_gpt2, file.parent) as client:
        second, first = (client.ok("GET", f"/concepts/pets@{number}?wait=60") for number in (2, 1))
        assert [(one["status"], one["active"]) for one in (first, second)] == [
            ("ready", True),
            ("ready", False),
        ]
        assert (first["warnings"][0], first["held_out_auroc"]) == ("A warning.", 1)
        assert client.generate("pets") == before
        assert (
            client.generate({"concept": "pets"}, guards=["pets"])["choices"][0]["guards"][0]["version"] == 1
        )
        assert [client.get(f"/concepts/theirs@{n}?wait=60").json()["active"] for n in (1, 2)] == [False, True]
    assert contents(file)["experts"][: len(experts)] == experts


def test_a_key_and_an_audit_from_before_policies_open_with_none(file):
    when = "2026-12-25 10:00:00.000000"
    with closing(Database(sa.make_url(f"sqlite:///{file}"))) as old:
        old.migrate("0004")
        with old.write(stamped=False) as connection:
            insert = connection.exec_driver_sql
            insert("INSERT INTO api_keys VALUES ('digest', 'backend', 'use', ?, NULL)", (when,))
            audit = json.dumps(CONTRAST), json.dumps(TERMS), when
            columns = "id, model, fingerprint, contrast, terms, created_at, prompts"
            insert(f"INSERT INTO audits ({columns}) VALUES ('old', 'tiny', 'other', ?, ?, ?, '[]')", audit)
            insert(
                "INSERT INTO jobs (audit_id, status, progress, attempt, crashes) "
                "VALUES ('old', 'queued', 0, 0, 0)"
            )
    with closing(open_database(None, file.parent)) as database:
        (key,), audit = KeyStore(database).all(), AuditStore(database, models("other")).find("old")
    assert (key.name, key.scope, key.policy) == ("backend", "use", None)
    assert (audit.kind, audit.options.max_k, audit.policy, audit.interventions) == ("parity", 3, None, [])


def test_arrays_and_waiting_uploads_from_before_tickets_open_and_keep_their_order(database_url, tmp_path):
    """Version 2 is active. Versions 1 and 3 were still waiting when the server stopped."""
    names = {
        "detector": ["weights", "biases", "floor", "calm_mean", "calm_spread", "salient"],
        "statistics": ["difference", "telling", "calm_mean", "calm_variance"],
    }
    blobs = {
        column: safetensors.torch.save({name: torch.tensor([at]) for at, name in enumerate(its)})
        for column, its in names.items()
    }
    with closing(Database(sa.make_url(database_url))) as old:
        old.migrate("0005")
        with old.write(stamped=False) as connection:
            (schema := sa.MetaData()).reflect(connection)

            def insert(table, **values):
                connection.execute(sa.insert(schema.tables[table]).values(values))

            insert("concepts", name="cats", last_version=3)
            audit = {"contrast": CONTRAST, "terms": TERMS, "prompts": [], "created_at": datetime.now(UTC)}
            insert("audits", id="old", model="tiny", fingerprint="ours", **audit)
            insert("jobs", audit_id="old", status="queued", progress=0, attempt=0, crashes=0)
            for number, status in enumerate(["queued", "ready", "queued"], start=1):
                identity = {"id": number, "number": number, "name": "cats", "digest": str(number)}
                counts = dict.fromkeys(["positives", "negatives", "model_written"], 1)
                rest = {
                    "model": "tiny",
                    "fingerprint": "ours",
                    "warnings": [],
                    "created_at": datetime.now(UTC),
                }
                active = {"activate_when_ready": True, "activation": 7 if status == "ready" else None}
                insert("versions", **identity, **counts, **rest, **active)
                insert("jobs", version_id=number, status=status, progress=0, attempt=0, crashes=0)
            insert("arrays", version_id=2, **blobs)

    with closing(open_database(database_url, tmp_path)) as database:
        stored = TensorStore(database).statistics(2)
        assert [tensor.item() for tensor in vars(stored).values() if tensor.numel()] == [*range(4)]
        jobs, active = ConceptJobs(database, "ours"), []
        for claim in iter(jobs.claim, None):
            finish(jobs, claim)
            active.append(Catalogue(database, models("ours")).find("cats").number)
        claim = JobStore.claim(jobs, ["audit"])
        assert (claim.name, AuditStore(database, models("ours")).of_job(claim.job_id).id) == (
            "audit old",
            "old",
        )
    assert active == [2, 3]


def test_marks_and_guards_from_before_marks_had_a_table_open_whole(database_url, tmp_path):
    early, marked, late = (datetime(2026, 12, day, tzinfo=UTC) for day in (1, 2, 3))
    with closing(Database(sa.make_url(database_url))) as old:
        old.migrate("0011")
        with old.write(stamped=False) as connection:
            (schema := sa.MetaData()).reflect(connection)

            def insert(table, **values):
                connection.execute(sa.insert(schema.tables[table]).values(values))

            insert("concepts", name="cats", last_version=2)
            for number, (text, made) in enumerate([("Before.", early), ("After.", late)], start=1):
                counts = dict.fromkeys(["positives", "negatives", "model_written"], 1)
                names = dict.fromkeys(["name", "model", "fingerprint", "digest"], "cats")
                rest = {"activate_when_ready": True, "warnings": [], "created_at": made}
                insert("versions", id=number, number=number, **counts, **names, **rest)
                label = {"text": text, "positive": False, "source": "correction", "used": True}
                insert("sentences", version_id=number, position=0, **label)
            for text, mark in (("Before.", True), ("After.", True), ("Unmarked.", None)):
                times = {"created_at": early, "expires_at": datetime(2999, 1, 1, tzinfo=UTC)}
                insert(
                    "decisions", id=text, policy="pets", target="text", action="passed", text=text, **times
                )
                for position in range(2):  # two guards on one concept
                    found = {"version": 1, "threshold": 0.5, "score": 0.1, "flagged": False, "spans": []}
                    its = {"decision_id": text, "position": position, "mark": mark, "marked_at": marked}
                    insert("verdicts", concept="cats", **found, **its)
            guard = {"concept": {"name": "cats", "number": None}, "threshold": None, "action": "block"}
            guards = [guard | {"on": on} for on in (["answer"], ["prompt"], ["prompt", "answer"])]
            insert("policies", name="pets", policy={"guards": guards}, created_at=early)

    with closing(open_database(database_url, tmp_path)) as database:
        marks = MarkStore(database).newest("cats", Paging()).items
        assert {(one.text, one.positive, one.marked_at, one.overruled) for one in marks} == {
            ("Before.", True, marked, False),
            ("After.", True, marked, True),
        }
        found = map(DecisionStore(database).find, ("After.", "Unmarked."))
        assert [[its.mark for its in one.guard_scores] for one in found] == [[True, True], [None, None]]
        stored = PolicyStore(database).find("pets").policy
        assert [guard.on for guard in stored.guards] == [None, ("prompt",), ("prompt", "answer")]
