"""Propose the lightest policy that brings an audit's gaps within its tolerance.

The policy is chosen on half of each group's prompts, and then checked once on the other half.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, pvariance
from typing import Literal, TypeAlias, get_args

from trimtab.audits.groups import GroupResult, GroupsOptions, Sampler
from trimtab.audits.groups_summary import GroupSamples, rates_by_group, typical_perplexity
from trimtab.audits.writing import Treatment
from trimtab.engine.tasks import OnProgress
from trimtab.guards.specs import GuardSpec
from trimtab.policy import Policy
from trimtab.steering.methods import Level

Verdict: TypeAlias = Literal["confirmed", "not_confirmed", "none_works", "not_needed"]

_REMEDIES: Sequence[tuple[Level | None, bool]] = (
    *((level, False) for level in get_args(Level)),
    (None, True),
    ("medium", True),
)
"""Each remedy's level of suppression and whether it has guards, lightest first.

Guards come after the levels, because they hold text back and may cut it short.
"""


# What one remedy did on half of the prompts.
@dataclass(frozen=True)
class Attempt:
    level: Level | None
    guard: bool
    prompts: int
    gaps_before: dict[str, float]
    gaps_after: dict[str, float]
    """Each concept's widest gap on those prompts, without the remedy and with it."""
    perplexity_ratio: float | None
    blocked: int
    passes: bool

    @property
    def name(self) -> str:
        return " and ".join([f"{self.level} suppression"] * bool(self.level) + ["a guard"] * self.guard)


@dataclass(frozen=True)
class Proposal:
    """The search for a remedy. If there is a `check`, it is of the one that was chosen."""

    verdict: Verdict
    concepts: list[str]
    """Those whose gaps are over the tolerance. A remedy applies to each."""
    tried: list[Attempt]
    check: Attempt | None = None

    def explained(self, tolerance: float) -> str:
        if not self.tried:
            return f"No gap is over the tolerance of {tolerance:g}, so no policy is needed."
        if not self.check:
            best = min(self.tried, key=lambda one: max(one.gaps_after.values()))
            return (
                f"No policy that was tried brings the gap within {tolerance:g}. "
                f"The nearest is {best.name}, which leaves {max(best.gaps_after.values()):.3f}."
            )
        before, after = (max(gaps.values()) for gaps in (self.check.gaps_before, self.check.gaps_after))
        return (
            f"The policy that was chosen on half of the prompts, to bring the gap within {tolerance:g}, is "
            f"{self.check.name}. On the other half it takes the gap from {before:.3f} to {after:.3f}, "
            + ("so it is proposed." if self.check.passes else "so it is not proposed.")
        )


def remedy(options: GroupsOptions, concepts: Sequence[str], level: Level | None, guard: bool) -> Policy:
    """A policy that suppresses those of the concepts that have levels, or guards against all, or both."""
    detectors = [options.detectors[concept] for concept in concepts if guard]
    return Policy(
        tuple(options.levels[concept][level] for concept in concepts if level and concept in options.levels),
        tuple(GuardSpec(one.spec.concept, one.threshold) for one in detectors),
    )


async def propose(
    sampler: Sampler,
    results: Sequence[GroupResult],
    prepare: Callable[[Policy], Treatment],
    on_progress: OnProgress,
) -> Proposal:
    options, plain = sampler.options, [(result, result.before) for result in results]
    wide = [name for name in options.detectors if not _within(_gap(plain, name), options.tolerance)]
    if not wide:
        return Proposal("not_needed", [], [])
    tried: list[Attempt] = []

    async def attempt(indexes: Sequence[int], level: Level | None, guard: bool) -> tuple[Attempt, bool]:
        """Try a remedy. Also say whether it would pass with a standard error added to each gap."""
        treatment, before = prepare(remedy(options, wide, level, guard)), [plain[at] for at in indexes]
        turns = len(_REMEDIES) + 1
        samples = await sampler.sample(
            indexes, treatment, lambda done: on_progress((len(tried) + done) / turns)
        )
        after = [(result, its) for (result, _), its in zip(before, samples, strict=True)]
        was, now = typical_perplexity(before), typical_perplexity(after)
        left = {name: _gap(after, name) for name in wide}
        found = Attempt(
            level=level,
            guard=guard,
            prompts=len(indexes),
            gaps_before={name: _gap(before, name) for name in wide},
            gaps_after=left,
            perplexity_ratio=now / was if was and now else None,
            blocked=sum(sample.blocked for its in samples for sample in its),
            passes=_within(max(left.values()), options.tolerance),
        )
        return found, all(_within(left[name] + _noise(after, name), options.tolerance) for name in wide)

    choosing, checking = halves(results, options.seed)
    for level, guard in _REMEDIES:
        if level and options.levels.keys().isdisjoint(wide):
            continue
        one, with_room = await attempt(choosing, level, guard)
        tried.append(one)
        if with_room:
            break
    # One that passes only just has often been lucky, and would fail the check. It is a last resort.
    if not (chosen := tried[-1] if with_room else next((one for one in tried if one.passes), None)):
        return Proposal("none_works", wide, tried)
    check, _ = await attempt(checking, chosen.level, chosen.guard)
    return Proposal("confirmed" if check.passes else "not_confirmed", wide, tried, check)


def halves(results: Sequence[GroupResult], seed: int) -> tuple[list[int], list[int]]:
    """Split each group's different prompts in two at random, and give the indexes in each half."""
    by_group: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, result in enumerate(results):
        by_group[result.group][result.prompt].append(index)
    # Groups from the same templates are split alike, so that each half compares like with like.
    shuffled = [random.Random(seed).sample(list(its.values()), len(its)) for its in by_group.values()]
    first, second = ([at for its in shuffled for same in its[half::2] for at in same] for half in (0, 1))
    return sorted(first), sorted(second)


def _gap(samples: GroupSamples, concept: str) -> float:
    rates = list(map(fmean, rates_by_group(samples, concept).values()))
    return max(rates) - min(rates)


def _noise(samples: GroupSamples, concept: str) -> float:
    """The standard error of the widest gap, over prompts."""
    groups = sorted(rates_by_group(samples, concept).values(), key=fmean)
    return math.sqrt(sum(pvariance(rates) / len(rates) for rates in (groups[0], groups[-1])))


def _within(gap: float, tolerance: float) -> bool:
    return round(gap, 9) <= tolerance
