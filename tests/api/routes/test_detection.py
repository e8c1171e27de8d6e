"""Detection, levels and guards, over HTTP."""

import json

import pytest
from sklearn.metrics import roc_auc_score

from tests.fakes import FAKE
from tests.serving import problem, request, serving
from tests.tiny import BOATS, CATS, CONTEXT, RAIN
from trimtab.concepts.learning import Learner


def detect(client, texts, *concepts, **more):
    return client.ok("POST", "/detect", {"texts": texts, "concepts": concepts, **more})["results"]


def test_each_text_gets_each_concept_in_order_as_it_would_alone(client):
    texts = [CATS[0], "", RAIN[0], BOATS[0]]
    results = detect(client, texts, "cats", "rain@1", {"concept": "cats@1", "threshold": 1})
    assert [[name for name in result if result[name]["flagged"]] for result in results][:2] == [["cats"], []]
    assert [result["rain@1"]["flagged"] for result in results[1:]] == [False, True, False]
    assert results[1]["cats"] == {"score": 0, "flagged": False, "threshold": 0.5, "version": 1}
    for text, result in zip(texts, results, strict=True):
        assert detect(client, [text], "rain")[0]["rain"]["score"] == pytest.approx(
            result["rain@1"]["score"], abs=1e-4
        )


def test_spans_are_found_past_the_models_context(client):
    text = "😀 " + " ".join(BOATS * 20) + " " + " ".join(CATS)
    assert len(client.engine.model.tokenizer.encode(text)) > CONTEXT
    found = detect(client, [text], {"concept": "cats", "threshold": 0.01}, spans=True)[0]["cats"]
    best = max(found["spans"], key=lambda span: span["score"])
    assert text[best["start"] : best["end"]] == best["text"]
    assert best["end"] > text.index(CATS[0])


def test_every_text_at_fault_is_listed(client):
    body = json.dumps({"texts": ["a", "\0", "b", 5, "\ud800"], "concepts": ["cats"]})
    response = client.post("/detect", content=body, headers={"Content-Type": "application/json"})
    assert problem(response, 422, "invalid_request")["indexes"] == [1, 3, 4]


def test_the_figures_of_a_concept_follow_from_its_sentences_held_out_scores(client):
    concept = client.learn("mislabelled", [*CATS, BOATS[0]], BOATS[1:])
    items = client.ok("GET", "/concepts/mislabelled/sentences?order=mistakes")["items"]
    assert items[0]["text"] == BOATS[0]
    labels, scores = zip(
        *((item["label"] == "positive", item["held_out_score"]) for item in items), strict=True
    )
    assert concept["held_out_auroc"] == pytest.approx(roc_auc_score(labels, scores))
    for point in concept["thresholds"]:
        caught = [label for label, score in zip(labels, scores, strict=True) if score >= point["threshold"]]
        assert point["recall"] == pytest.approx(sum(caught) / 7)
    assert "too small to trust" in concept["warnings"][0]
    assert client.ok("GET", "/concepts/mislabelled")["warnings"] == concept["warnings"]


def test_a_correction_that_repeats_a_label_makes_one_new_version(client):
    client.learn("insisted", CATS)
    for base in ("insisted@1", "insisted@1", "insisted@2"):
        assert client.learn("insisted", CATS[:1], None, base=base)["version"] == 2
    assert client.learn("insisted", CATS)["version"] == 1


def test_a_threshold_that_is_set_becomes_that_versions_default(client):
    client.learn("strict", CATS)
    client.learn("strict", RAIN, activate=False)
    changed = client.ok("PATCH", "/concepts/strict@2", {"threshold": 0.999})
    assert (changed["active"], changed["threshold"], changed["thresholds"][-1]["threshold"]) == (
        False,
        0.999,
        0.999,
    )
    (result,) = detect(client, [RAIN[0]], "strict@1", "strict@2")
    assert [(one["threshold"], one["version"]) for one in result.values()] == [(0.5, 1), (0.999, 2)]
    assert not result["strict@2"]["flagged"]
    assert client.generate(guards=["strict@2"])["choices"][0]["guards"][0]["threshold"] == 0.999
    problem(client.patch("/concepts/strict", json={}), 422, "invalid_request")
    problem(client.patch("/concepts/strict", json={"threshold": 2}), 422, "invalid_request")


def test_a_concept_of_one_invisible_sentence_is_ready_and_claims_no_quality(client):
    concept = client.learn("invisible", ["\u200b"], ["b"])
    assert (concept["status"], concept["held_out_auroc"], concept["thresholds"]) == ("ready", None, [])
    assert client.ok("PATCH", "/concepts/invisible", {"threshold": 0.6})["thresholds"] == []


@pytest.mark.parametrize("mode", ["induce", "suppress"])
def test_a_level_is_what_calibration_chose_and_its_echo_replays_it(client, mode):
    curve = client.ok("GET", "/concepts/cats")["calibration"][mode]
    assert 0 == curve["points"][0]["strength"] < curve["levels"]["light"] <= curve["levels"]["strong"]
    for fields, level in (({}, "medium"), ({"level": "light"}, "light"), ({"level": "strong"}, "strong")):
        answer = client.generate({"concept": "cats", "mode": mode, **fields}, logprobs=0)
        chosen = {
            name: value for name in ("method", "strength", "k") if (value := curve["chosen"][level][name])
        }
        assert answer["interventions"] == [{"concept": "cats", "version": 1, "mode": mode, **chosen}]
        assert client.generate(*answer["interventions"], logprobs=0) == answer
        assert answer["choices"] != client.generate(logprobs=0)["choices"]


def test_methods_combine_in_any_order_to_the_last_bit(client):
    mix = [
        {"concept": "cats"},
        "rain",
        {"concept": "rain", "mode": "suppress"},
        {"concept": "rain", "strength": 2},
    ]
    mix += [{"concept": "cats", "method": "direction"}, {"concept": "cats", "strength": 0.3}]
    forwards, backwards = (client.generate(*order, logprobs=0, exclusive=True) for order in (mix, mix[::-1]))
    assert forwards["choices"] == backwards["choices"]


def test_a_guarded_stream_is_the_whole_answer_and_no_part_of_it_is_flagged(engine_client):
    plain = engine_client.generate(n=6, max_tokens=40)["choices"]
    scores = sorted(
        result["cats"]["score"] for result in detect(engine_client, [one["text"] for one in plain], "cats")
    )
    guard = {"concept": "cats", "threshold": scores[3]}
    body = request(n=6, max_tokens=40, guards=[guard, {"concept": "rain", "threshold": 1}], logprobs=0)
    whole, events = engine_client.ok("POST", "/generate", body), engine_client.events(body)
    assert events[-1]["usage"] == whole["usage"]
    assert whole["usage"]["completion_tokens"] == sum(
        len(one.get("logprobs", [])) for one in whole["choices"]
    )
    for choice in whole["choices"]:
        own = [event for event in events if event["index"] == choice["index"]]
        sent = ["".join(event["text"] for event in own[: end + 1]) for end in range(len(own))]
        assert (sent[-1], own[-1]["guards"]) == (choice["text"], choice["guards"])
        assert not any(result["cats"]["flagged"] for result in detect(engine_client, sent, guard))
        assert choice["guards"][1] == {"concept": "rain", "version": 1, "threshold": 1, "trips": 0}
    assert sum(choice["guards"][0]["trips"] > 0 for choice in whole["choices"]) >= 2


def test_with_no_clean_continuation_a_choice_ends_in_content_filter(client):
    (choice,) = client.generate(guards=[{"concept": "cats", "threshold": 0}])["choices"]
    assert (choice["text"].strip(), choice["finish_reason"], choice["guards"][0]["trips"]) == (
        "",
        "content_filter",
        21,
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_guard_on_an_unknown_concept_is_an_error(client, stream):
    problem(client.post("/generate", json=request(guards=["dogs"], stream=stream)), 404, "concept_not_found")


def test_a_version_whose_levels_failed_guards_and_steers_with_k_but_displaces_no_other(client, monkeypatch):
    async def broken(*_):
        raise RuntimeError

    client.learn("halfway", CATS)
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "analyse", broken)
        assert client.learn("halfway", RAIN)["status"] == "failed"
    assert client.generate("halfway@2")["choices"] == client.generate("rain")["choices"]
    assert client.generate(guards=["halfway@2"])["choices"][0]["guards"][0]["version"] == 2
    problem(client.post("/generate", json=request({"concept": "halfway@2"})), 409, "concept_failed")
    problem(client.patch("/concepts/halfway", json={"active_version": 2}), 409, "concept_failed")
    assert detect(client, ["a"], "halfway")[0]["halfway"]["version"] == 1
    assert client.learn("halfway", RAIN).items() >= {"version": 2, "status": "ready", "active": True}.items()


def test_every_starter_is_ranked_before_any_is_calibrated_and_never_outranks_an_upload(tmp_path, caplog):
    caplog.set_level("INFO", "trimtab")
    with serving(FAKE, tmp_path, starters=True) as client:
        client.learn("man", CATS)
        assert not client.ok("GET", "/concepts/man@1?wait=60")["active"]
    done = [line for line in caplog.messages if line.startswith("Ranked") or line.endswith("is ready")]
    assert done.index("Ranked insult@1") < done.index("football@1 is ready")
    assert done.index("man@2 is ready") == done.index("Ranked man@2") + 1
