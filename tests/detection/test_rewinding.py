"""Guards on the served model."""

import asyncio
import random
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from tests.driving import collect, generate
from trimtab.detection.backlog import Backlog
from trimtab.detection.kinds.learned.detector import Stacked
from trimtab.detection.text.segments import Segmenter
from trimtab.engine.writer import Accept, Options
from trimtab.guards.rewinder import Rewinder

PROMPT = [5, 6, 7]


def guard_of(scorer, thresholds, max_rewinds, backlog=None):
    return Rewinder(replace(scorer, thresholds=thresholds), backlog or Backlog(), max_rewinds)


class Observed:
    """A guard, which also notes the most tokens that it has ever held back."""

    def __init__(self, guard):
        self.guard, self.most_held, self._settled = guard, 0, 0

    def review(self, pieces, finished):
        def noted():
            ruling = review() if callable(review) else review
            self._settled = ruling.settled if isinstance(ruling, Accept) else self._settled
            self.most_held = max(self.most_held, len(pieces) - self._settled)
            return ruling

        review = self.guard.review(pieces, finished)
        return noted


def text_of(deltas):
    return "".join(delta.text for delta in deltas)


def dictate(guard, reader, pieces):
    """Review the pieces as the engine would, and yield each ruling with the tokens that were read for it."""
    for count in range(1, len(pieces) + 1):
        with patch.object(reader, "encode", wraps=reader.encode) as encode:
            ruling = guard.review(pieces[:count], count == len(pieces))
            ruling = ruling() if callable(ruling) else ruling
        yield ruling, sum(len(text) for call in encode.call_args_list for text in call.args[0])


def test_in_a_busy_batch_detect_flags_nothing_that_got_by_and_the_rest_is_untouched(engine, scorer, detect):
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
    backlog = Backlog()
    guards = [Observed(guard_of(scorer, thresholds, rng.choice([0, 12]), backlog)) for _ in requests]
    guarded = asyncio.run(everyone([[guard] for guard in guards]))

    found = detect(*map(text_of, guarded), thresholds=[threshold + 1e-3 for threshold in thresholds])
    assert not any(finding.flagged for findings in found for finding in findings)
    outcomes = set()
    for before, after, observed in zip(plain, guarded, guards, strict=True):
        assert observed.most_held <= 16
        assert bool(observed.guard.trips) or after == before
        outcomes.add((bool(observed.guard.trips), after[-1].finish_reason == "content_filter"))
    assert not backlog.waiting
    assert outcomes == {(False, False), (True, False), (True, True)}


@pytest.mark.parametrize(("threshold", "looks"), [(1, [4, 20, 36, 44]), (0.6, [4, 12, 20, 28, 36, 44])])
def test_it_looks_half_as_often_while_the_text_is_far_from_the_threshold(reader, scorer, threshold, looks):
    pieces = [f" {number}" for number in range(44)]
    with patch.object(Stacked, "score", lambda _, passages, *__: torch.zeros(len(passages.first), 2)):
        rulings = list(dictate(guard_of(scorer, [threshold, 1], 0), reader, pieces))
    assert [count for count, (_, read) in enumerate(rulings, start=1) if read] == looks


@patch("trimtab.guards.watch._CALM_MARGIN", 30)
def test_it_trips_exactly_at_the_highest_passage_of_the_texts_that_it_looks_at(reader, scorer, detect):
    pieces = [f" {word}" for word in ("The cat sat. A boat sank in port! Rain fell all night. " * 4).split()]
    looks = [*range(4, len(pieces), 8), len(pieces)]
    highest = max(detect("".join(pieces[:count]))[0][0].score for count in looks)
    for threshold, passes in ((highest + 2e-3, True), (highest - 2e-3, False)):
        rulings = dictate(guard_of(scorer, [threshold, 1], 0), reader, pieces)
        assert all(isinstance(ruling, Accept) for ruling, _ in rulings) == passes


def test_its_work_for_a_token_does_not_grow_with_the_answer(reader, scorer, monkeypatch):
    rng, folded, of_part = random.Random(0), [], Segmenter._of_part

    def counted(self, part):
        folded.append(len(part.text.text))
        return of_part(self, part)

    monkeypatch.setattr(Segmenter, "_of_part", counted)
    pieces = [" " + "".join(rng.sample("abcdefgh", 3)) + "." * (at % 10 == 9) for at in range(800)]
    read = [tokens for _, tokens in dictate(guard_of(scorer, [1, 1], 0), reader, pieces)]
    for work in (read, folded):
        assert 0 < sum(work[-len(work) // 4 :]) < 1.2 * sum(work[: len(work) // 4])


def test_it_gives_up_after_its_rewinds_with_nothing_sent_if_everything_is_flagged(engine, scorer, segmenter):
    guard = guard_of(scorer, [0, 1], max_rewinds=5)
    deltas = generate(engine, PROMPT, None, Options(30, 0), [guard])
    assert (guard.trips, deltas[-1].finish_reason) == ({0: 6}, "content_filter")
    assert list(segmenter.segments(text_of(deltas))) == []


def test_the_choices_of_a_step_share_one_pass_of_the_reader(reader, scorer):
    backlog = Backlog()
    reviews = [
        guard_of(scorer, [1, 1], 0, backlog).review([text], True) for text in ("A cat.", "Rain.", "Boats.")
    ]
    with patch.object(reader, "encode", wraps=reader.encode) as encode:
        assert [review() for review in reviews] == [Accept(1)] * 3
    assert [len(call.args[0]) for call in encode.call_args_list] == [3]


def test_once_it_has_tripped_it_asks_for_more_than_a_narrow_pass(reader, scorer):
    def ruling(guard, odds):
        with patch.object(
            Stacked, "score", lambda _, passages, *__: torch.full((len(passages.first), 2), odds)
        ):
            return type(guard.review([f" {odds}"], True)()).__name__

    assert ruling(guard_of(scorer, [0.5, 1], 9), -1.0) == "Accept"
    guard = guard_of(scorer, [0.5, 1], 9)
    assert [ruling(guard, odds) for odds in (1.0, -1.0, -2.0)] == ["Rewind", "Rewind", "Accept"]
