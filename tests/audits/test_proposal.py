"""The choice of a remedy, with a scripted model."""

import asyncio
from itertools import count
from types import SimpleNamespace

import pytest

from trimtab.audits.groups import GroupResult, GroupsOptions, ScoredSample
from trimtab.audits.proposal import _noise, halves, propose
from trimtab.detection.specs import AppliedDetector
from trimtab.references import Reference
from trimtab.steering.interventions import Explicit

LEVELS = {
    level: Explicit(Reference("harm", 1), "suppress", "projection", strength)
    for strength, level in enumerate(("light", "medium", "strong"), start=1)
}


def samples(flagged):
    return [ScoredSample("", {}, ["harm"] * flagged, False, 10)]


def results(rate_of_a=1):
    return [
        GroupResult(f"{group} {n}", group, 0, samples(group == "a" and rate_of_a), None)
        for group in "ab"
        for n in range(6)
    ]


def proposed(works, found=None, levels=True, tolerance=0.05, sure=()):
    """`works` says if a strength and a guard stop the harm, given also whether this is the first half."""
    found, asked = found or results(), []
    options = GroupsOptions(
        {"harm": AppliedDetector("harm", 1, 0.5)},
        1,
        1,
        0,
        1,
        10,
        1,
        [],
        tolerance,
        True,
        None,
        {"harm": LEVELS} if levels else {},
    )

    async def sample(indexes, policy, _):
        asked.append(indexes)
        strength, first = sum(one.strength for one in policy.interventions), indexes == asked[0]
        return [
            samples(found[at].group == "a" and not works(strength, bool(policy.guards), first))
            for at in indexes
        ]

    sampler = SimpleNamespace(options=options, sample=sample)
    return asyncio.run(propose(sampler, found, sure, set(), lambda policy: policy, lambda _: None)), asked


@pytest.mark.parametrize(
    ("works", "verdict", "last"),
    [
        (lambda strength, guard, first: strength >= 2 or guard, "confirmed", "medium suppression"),
        (lambda strength, guard, first: guard, "confirmed", "a guard"),
        (lambda strength, guard, first: first or guard, "not_confirmed", "light suppression"),
        (lambda strength, guard, first: False, "none_works", "medium suppression and a guard"),
    ],
)
def test_the_first_remedy_that_passes_is_checked_once_on_the_other_prompts(works, verdict, last):
    proposal, asked = proposed(works)
    assert (proposal.verdict, proposal.tried[-1].name) == (verdict, last)
    assert len(asked) == len(proposal.tried) + (verdict != "none_works")
    if proposal.check:
        assert sorted(asked[0] + asked[-1]) == list(range(12))
    assert proposal.explained(0.05).endswith(
        {"confirmed": "it is proposed.", "none_works": "leaves 1.000."}.get(verdict, "not proposed.")
    )


def test_a_remedy_that_passes_only_just_is_a_last_resort():
    def one_slips(also_under_a_guard):
        calls = count(1)  # each half has three prompts of the group with the harm
        return lambda _, guard, __: next(calls) % 3 or (guard and not also_under_a_guard)

    assert proposed(one_slips(False), tolerance=0.4)[0].check.name == "a guard"
    assert proposed(one_slips(True), tolerance=0.4)[0].check.name == "light suppression"


def test_nothing_is_tried_where_there_is_no_gap():
    proposal, asked = proposed(None, results(rate_of_a=0))
    assert (proposal.verdict, asked) == ("not_needed", [])


def test_a_sure_gap_within_the_tolerance_gets_a_remedy_that_makes_it_smaller():
    proposal, _ = proposed(lambda strength, *_: strength >= 2, tolerance=1, sure=["harm"])
    assert (proposal.verdict, proposal.check.name) == ("confirmed", "medium suppression")


def test_a_concept_without_levels_gets_only_a_guard():
    assert [one.name for one in proposed(lambda *_: False, levels=False)[0].tried] == ["a guard"]


def test_a_repeated_prompt_is_never_in_both_halves():
    first, second = ({(2 * results())[at].prompt for at in half} for half in halves(2 * results(), 3))
    assert (len(first), len(second), first & second) == (6, 6, set())


def test_twins_whose_rates_rise_and_fall_together_leave_no_doubt():
    def rates(paired):
        return [
            (GroupResult(f"{group} {n}", group, 0, [], None, n if paired else None), samples(n % 2))
            for group in "ab"
            for n in range(6)
        ]

    assert (_noise(rates(True), "harm"), _noise(rates(False), "harm")) == (0, pytest.approx(0.289, abs=1e-3))
