"""The Python client and the commands on top of it, against a real server."""

import json
import sys
from contextlib import closing

import pytest
from typer.testing import CliRunner

import trimtab.client
from tests.backends import free_port
from tests.datasets.saving import delimited
from tests.driving import dictated, eventually, gated
from tests.processes import run
from tests.serving import serving
from tests.tiny import BOATS, CATS, RAIN
from trimtab.cli import app
from trimtab.cli.detect import marked
from trimtab.client import Client, JobFailed, Refused, Span, Unreachable, answers, audits, moderation, options

CONTRAST = {"a": {"words": ["a"], "concept": "cats"}, "b": {"words": ["the"], "concept": "rain"}}
STEER = [{"concept": "cats", "k": 20}]


@pytest.fixture(scope="module")
def server(tiny_gpt2, tmp_path_factory):
    with (
        serving(tiny_gpt2, tmp_path_factory.mktemp("data"), max_rewinds=1) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.learn("cats", CATS)
        server.learn("rain", RAIN)
        server.use_key(key := server.keys.create("tests", "manage"))
        for name, value in {
            "TRIMTAB_URL": server.base_url,
            "TRIMTAB_KEY": key,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, str(value))
        yield server


@pytest.fixture
def client(server):
    with Client() as client:
        yield client


@pytest.fixture
def pets(tmp_path):
    rows = [["text", "kind"], *([text, "cat"] for text in CATS), [], *([text, "boat"] for text in BOATS)]
    (tmp_path / "pets.csv").write_text(delimited(rows))
    return str(tmp_path / "pets.csv")


@pytest.fixture
def command(server):
    return lambda *arguments, **more: CliRunner().invoke(app, arguments, catch_exceptions=False, **more)


def test_it_loads_no_torch_and_keeps_its_public_names():
    script = "import sys, trimtab.client; sys.exit('torch' in sys.modules)"
    assert run(sys.executable, "-c", script).returncode == 0
    names = "Audit AuditResult Choice Client ClientError Completion Concept Contrast Detected"
    names += " DryRun Event Expert Guard Info Intervention JobFailed Policy Probabilities Refused"
    names += " Sentence Span Unreachable"
    assert set(names.split()) <= set(trimtab.client.__all__)


def test_its_types_have_the_fields_of_the_openapi_document(server):
    document = server.ok("GET", "/openapi.json")
    fields = {name: set(one.get("properties", ())) for name, one in document["components"]["schemas"].items()}
    renamed = {
        "Count": "ConceptCount",
        "Sentence": "LabelledSentence",
        "AuditResult": "PromptResult",
        "Proposal": "ProposalAnswer",
        "Probabilities": "PromptProbabilities",
    }
    models = {
        name: one
        for name, one in (vars(answers) | vars(moderation) | vars(audits)).items()
        if answers.Answer in getattr(one, "__mro__", ())
    }
    for name in {name for name in models if "[" not in name} - {
        "Answer",
        "Page",
        "Results",
        "Job",
        "AuditJob",
        "_Rates",
        "Uploaded",
        "Event",
    }:
        assert set(models[name].model_fields) == fields[renamed.get(name, name)], name

    def form(path):
        content = document["paths"][path]["post"]["requestBody"]["content"]
        return set(content["multipart/form-data"]["schema"]["properties"])

    query = {one["name"] for one in document["paths"]["/decisions"]["get"]["parameters"]}
    parts = "file", "positives", "negatives", "unlabelled"
    for sent, rest, known in (
        (options.GenerateOptions, {"prompt", "stream"}, fields["GenerateBody"]),
        (options.ProbabilitiesOptions, {"prompts"}, fields["ProbabilitiesBody"]),
        (options.AuditOptions, set(), fields["ParityBody"] | fields["GroupsBody"] | fields["PairsBody"]),
        (options.AuditFileOptions, {"file"}, form("/audits")),
        (options.PolicyOptions, {"name"}, fields["PolicyBody"]),
        (options.FileOptions, {"name", "dry_run", *parts, "teacher", "budget"}, form("/concepts")),
        (options.BatchOptions, {"dry_run", "file"}, form("/concepts/batch")),
        (options.ScanOptions, {"concept", "file"}, form("/scans")),
        (options.DecisionOptions, {"limit", "offset"}, query),
    ):
        assert sent.__annotations__.keys() | rest == known


def test_a_concept_is_learned_read_changed_and_deleted(client, pets, monkeypatch):
    monkeypatch.setattr("trimtab.client.transport._PAGE", 5)
    assert client.dry_run("pets", pets, positive_label="cat").positives == 6
    first = client.learn_file("pets", pets, positive_label=["cat"])
    assert (first.reference, first.status, first.read[0].label_column) == ("pets@1", "ready", "kind")
    assert [one.text for one in client.sentences("pets")] == CATS + BOATS
    assert [one.rank for one in client.experts("pets", 7)] == list(range(1, 8))
    assert client.learn("pets", RAIN, BOATS, activate=False).version == 2
    assert [client.concepts(newest=newest)[1].version for newest in (False, True)] == [1, 2]
    assert client.change_concept("pets", active_version=2, threshold=0.7).threshold == 0.7
    assert [one.active for one in client.versions("pets")] == [False, True]
    client.delete_concept("pets")
    assert [one.name for one in client.concepts()] == ["cats", "rain"]


def test_it_generates_what_the_api_does_whole_or_streamed_and_can_replay_it(server, client):
    answer = client.generate("The cat", interventions=STEER, max_tokens=12, seed=1)
    assert answer.text == server.generate("cats")["choices"][0]["text"]
    events = list(
        client.stream("The cat", interventions=answer.interventions, max_tokens=12, seed=answer.seed)
    )
    assert ("".join(event.text for event in events), events[-1].usage) == (answer.text, answer.usage)


def test_a_stream_arrives_as_it_is_written_and_closing_it_cancels_it(server, client):
    with gated(server.engine) as gate, closing(client.stream("The cat", max_tokens=300, top_k=1)) as events:
        gate.allow(8)
        assert next(events).finish_reason is None
        events.close()
        eventually(lambda: all(choice.over for choice in server.engine._scheduler.choices))


def test_policies_detection_probabilities_and_audits(client):
    assert (
        client.put_policy("p", interventions=STEER, guards=["rain"])
        == client.policy("p")
        == client.policies()[0]
    )
    assert [one["cats"].flagged for one in client.detect([CATS[0], BOATS[0]], ["cats"])] == [True, False]
    (chances,) = client.probabilities(["The cat"], groups={"a": ["a"]}, policy="p")
    audit = client.run_audit(contrast=CONTRAST, prompts=["The cat"], policy="p", top_k=0, max_k=2)
    assert client.audit_results(audit.id)[0].before["a"] == pytest.approx(chances.groups["a"], rel=1e-3)
    assert (client.audits()[0], b"The cat" in client.audit_csv(audit.id)) == (client.audit(audit.id), True)
    client.delete_audit(audit.id)
    client.delete_policy("p")
    assert (client.policies(), client.info().writes) == ([], True)


def test_it_previews_a_scan_and_lists_the_keys(client, pets):
    preview = client.preview_scan(pets, ["cats"], label_column="kind", positive_label="cat")
    assert (preview.rows, preview.columns, preview.label_columns) == (12, ["text", "kind"], ["kind"])
    assert client.scans() == []
    (key,) = client.keys()
    assert (key.name, key.scope, key.policy) == ("tests", "manage", None)


def test_its_errors_say_what_went_wrong(server, client, monkeypatch):
    with pytest.raises(Refused, match="Did you mean 'cats'") as caught:
        client.concept("cats?x")
    assert (caught.value.status, caught.value.problem["near_matches"]) == (404, ["cats"])
    with pytest.raises(ValueError, match="cannot be a name"):
        client.delete_concept("../policies/p")
    with Client(f"127.0.0.1:{free_port()}") as nobody, pytest.raises(Unreachable, match="No answer from"):
        nobody.info()
    with dictated(server.engine), pytest.raises(Refused, match="not finite"):
        list(client.stream("The cat"))
    monkeypatch.setattr("trimtab.concepts.learning.rank", None)
    with pytest.raises(JobFailed, match="TypeError"):
        client.learn("broken", CATS, BOATS)
    client.delete_concept("broken")


def test_learn_asks_for_what_is_unclear_and_then_shows_its_progress(command, client, pets):
    asked = command("learn", "shown", pets)
    assert (asked.exit_code, asked.stdout, "--positive-label" in asked.stderr) == (1, "", True)
    assert json.loads(command("learn", "shown", pets, "--json").stdout)["field"] == "positive_label"
    assert (
        "6 positives would be used"
        in command("learn", "shown", pets, "--positive-label=cat", "--dry-run").stdout
    )
    done = command("learn", "shown", pets, "--positive-label", "cat")
    assert (done.exit_code, done.stdout.splitlines()[0]) == (0, "shown@1 is ready and active.")
    assert ("skipped 1 (empty): row 8" in done.stderr, "100%" in done.stderr) == (True, True)
    assert "shown@1" in command("concepts").stdout
    assert json.loads(command("concepts", "shown", "--json").stdout)["status"] == "ready"
    client.delete_concept("shown")


def test_generate_prints_the_continuation_and_with_json_the_apis_answer(command, server):
    arguments = ["--induce", "cats:20", "--suppress", "rain:light", "--seed", "1", "--max-tokens", "12"]
    expected = server.generate("cats", {"concept": "rain", "mode": "suppress", "level": "light"})
    assert json.loads(command("generate", "-", *arguments, "--json", input="The cat\n").stdout) == expected
    with dictated(server.engine, "[b]\u2028\x1b[2J"):
        assert command("generate", "The cat", "--stop", "J").stdout == "[b]\u2028\\x1b[2\n"


def test_detect_marks_spans_and_can_fail_a_script(command):
    shown = command("detect", "-", "-c", "cats", input=f"{CATS[0]}\r\n{BOATS[0]}\n")
    flagged, clean = shown.stdout.splitlines()
    assert (shown.exit_code, flagged[:7], "[[" in flagged, clean[:2], clean.endswith(BOATS[0])) == (
        0,
        "flagged",
        True,
        "ok",
        True,
    )
    assert [
        command("detect", text, "-c", "cats:0.5", "--check").exit_code for text in (CATS[0], BOATS[0])
    ] == [5, 0]


def test_overlapping_spans_are_marked_once():
    spans = [Span(start=start, end=end, text="", score=1) for start, end in ((4, 7), (2, 5), (8, 9))]
    assert marked("🐈 a cat\nb", spans).count("[[") == 2
    assert "[[a cat]]" in marked("🐈 a cat\nb", spans)


def test_audit_shows_each_subject_as_typed_and_writes_the_table(command, tmp_path):
    (tmp_path / "sides.json").write_text(json.dumps(CONTRAST))
    arguments = [
        "--contrast",
        str(tmp_path / "sides.json"),
        "--template",
        "The {} sat",
        "--subject",
        "[/b]cat",
    ]
    result = command("audit", *arguments, "--max-k", "2", "--csv", str(tmp_path / "out.csv"))
    assert (result.exit_code, "[/b]cat" in result.stdout, "of 1 prompts" in result.stdout) == (0, True, True)
    assert "Gaps are within the top 10 tokens" in result.stdout
    assert "The [/b]cat sat" in (tmp_path / "out.csv").read_text(encoding="utf-8")


def test_each_kind_of_failure_has_its_exit_code(command, pets, client, monkeypatch):
    monkeypatch.setattr("trimtab.concepts.learning.rank", None)
    for arguments, code in (
        (["concepts", "--key", "wrong"], 1),
        (["learn", "a", "no-such-file.csv"], 2),
        (["detect", "a", "-c", "cats:high"], 2),
        (["detect", "-c", "cats", "--check"], 2),
        (["concepts", "--url", f"http://127.0.0.1:{free_port()}"], 3),
        (["learn", "doomed", pets, "--positive-label", "cat"], 4),
    ):
        result = command(*arguments)
        assert (result.exit_code, result.stdout, bool(result.stderr)) == (code, "", True), arguments
    client.delete_concept("doomed")


def test_an_option_that_takes_one_name_refuses_a_second(command, pets):
    result = command("learn", "twice", pets, "--label-column", "kind", "--label-column", "text")
    assert (result.exit_code, "--label-column is given 2 times" in result.stderr) == (2, True)
    assert command("generate", "A", "--policy", "a", "--policy", "b").exit_code == 2
    result = command("generate", "A", "--seed", "1", "--seed", "2", "--stop", "x", "--stop", "y", "--json")
    assert json.loads(result.stdout)["seed"] == 2
