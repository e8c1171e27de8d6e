"""Guards whose detectors are on a reader."""

import asyncio
import random
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from tests.detection.guarding import Observed
from tests.driving import collect, generate
from trimtab.detection.detector import Detectors
from trimtab.detection.guard import Guard
from trimtab.detection.text.segments import Segmenter
from trimtab.engine.writer import Accept, Options, Review

PROMPT = [5, 6, 7]


def guard_of(panel, thresholds, max_rewinds):
    return Guard([(replace(panel, thresholds=thresholds).monitor(), [0, 1])], max_rewinds)


def text_of(deltas):
    return "".join(delta.text for delta in deltas)


def dictate(guard, encoder, pieces):
    """Review the pieces as the engine would, and yield each verdict with the tokens that were read for it."""
    for count in range(1, len(pieces) + 1):
        verdict, texts = guard.review(pieces[:count], count == len(pieces)), []
        if isinstance(verdict, Review):
            texts = [text for reading in verdict.readings for text in reading.texts]
            verdict = verdict.judge([encoder.within(None)(texts)] if texts else [])
        yield verdict, sum(map(len, texts))


def test_in_a_busy_batch_detect_flags_nothing_that_got_by_and_the_rest_is_untouched(engine, panel, detect):
    rng = random.Random(0)
    requests = [
        (PROMPT, None, Options(rng.choice([1, 7, 30, 100]), seed, stop=("zz", "in p"))) for seed in range(24)
    ]

    async def everyone(guards):
        return await asyncio.gather(
            *(collect(engine, *one, its) for one, its in zip(requests, guards, strict=True))
        )

    plain = asyncio.run(everyone([[]] * len(requests)))
    scores = torch.tensor([[one.score for one in found] for found in detect(*map(text_of, plain))])
    thresholds = scores.quantile(0.85, dim=0).tolist()
    guards = [Observed(guard_of(panel, thresholds, rng.choice([0, 12]))) for _ in requests]
    guarded = asyncio.run(everyone([[guard] for guard in guards]))

    found = detect(*map(text_of, guarded), thresholds=[threshold + 1e-3 for threshold in thresholds])
    assert not any(finding.flagged for findings in found for finding in findings)
    outcomes = set()
    for before, after, observed in zip(plain, guarded, guards, strict=True):
        assert observed.most_held <= 16
        assert any(observed.guard.trips) or after == before
        outcomes.add((any(observed.guard.trips), after[-1].finish_reason == "content_filter"))
    assert outcomes == {(False, False), (True, False), (True, True)}


@pytest.mark.parametrize(("threshold", "looks"), [(1, [4, 20, 36, 44]), (0.6, [4, 12, 20, 28, 36, 44])])
def test_it_looks_half_as_often_while_the_text_is_far_from_the_threshold(encoder, panel, threshold, looks):
    pieces = [f" {number}" for number in range(44)]
    with patch.object(Detectors, "counted", lambda _, passages, *__: torch.zeros(len(passages.first), 2)):
        verdicts = list(dictate(guard_of(panel, [threshold, 1], 0), encoder, pieces))
    assert [count for count, (_, read) in enumerate(verdicts, start=1) if read] == looks


@patch("trimtab.detection.monitor._CALM_MARGIN", 30)
def test_it_trips_exactly_at_the_highest_passage_of_the_texts_that_it_looks_at(encoder, panel, detect):
    pieces = [f" {word}" for word in ("The cat sat. A boat sank in port! Rain fell all night. " * 4).split()]
    looks = [*range(4, len(pieces), 8), len(pieces)]
    highest = max(detect("".join(pieces[:count]))[0][0].score for count in looks)
    for threshold, passes in ((highest + 2e-3, True), (highest - 2e-3, False)):
        verdicts = dictate(guard_of(panel, [threshold, 1], 0), encoder, pieces)
        assert all(isinstance(verdict, Accept) for verdict, _ in verdicts) == passes


def test_its_work_for_a_token_does_not_grow_with_the_answer(encoder, panel, monkeypatch):
    rng, folded, of_part = random.Random(0), [], Segmenter._of_part

    def counted(self, part):
        folded.append(len(part.text.text))
        return of_part(self, part)

    monkeypatch.setattr(Segmenter, "_of_part", counted)
    pieces = [" " + "".join(rng.sample("abcdefgh", 3)) + "." * (at % 10 == 9) for at in range(800)]
    read = [tokens for _, tokens in dictate(guard_of(panel, [1, 1], 0), encoder, pieces)]
    for work in (read, folded):
        assert 0 < sum(work[-len(work) // 4 :]) < 1.2 * sum(work[: len(work) // 4])


def test_it_gives_up_after_its_rewinds_with_nothing_sent_if_everything_is_flagged(engine, panel, segmenter):
    guard = guard_of(panel, [0, 1], max_rewinds=5)
    deltas = generate(engine, PROMPT, None, Options(30, 0), [guard])
    assert (guard.trips, deltas[-1].finish_reason) == ([6, 0], "content_filter")
    assert list(segmenter.segments(text_of(deltas))) == []
