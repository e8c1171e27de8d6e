"""Propose the lightest policy that closes an audit's gaps.

The policy is chosen on half of each group's prompts, and then checked once on the other half.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import dataclass, field, replace
from statistics import fmean, pvariance
from typing import Literal, TypeAlias, get_args

from trimtab.audits.groups import GroupResult, GroupsOptions, Sampler, ScoredSample
from trimtab.audits.groups_summary import GroupSamples, rates_by_group, typical_perplexity
from trimtab.audits.masking import Masker
from trimtab.audits.words import words_of
from trimtab.audits.writing import Treatment
from trimtab.engine.tasks import OnProgress
from trimtab.guards.specs import GuardSpec
from trimtab.policy import Policy
from trimtab.steering.methods import Level

Verdict: TypeAlias = Literal["confirmed", "not_confirmed", "none_works", "not_needed"]

WORDS = "(words)"
"""Stands for a concept where the gap is in the words that one group draws, which no detector flags."""
_SMALLER = 3  # times, that a remedy should make a gap


@dataclass(frozen=True)
class Remedy:
    level: Level | None = None
    guard: bool = False
    twins: bool = field(default=False, kw_only=True)

    @property
    def name(self) -> str:
        parts = {
            "mixing the twins": self.twins,
            f"{self.level} suppression": self.level,
            "a guard": self.guard,
        }
        return " and ".join(name for name, used in parts.items() if used)

    def policy(self, options: GroupsOptions, concepts: Sequence[str]) -> Policy:
        """Of the concepts, it suppresses those that have levels, and guards against all."""
        detectors = [options.detectors[one] for one in concepts if self.guard and one != WORDS]
        return Policy(
            tuple(
                options.levels[one][self.level] for one in concepts if self.level and one in options.levels
            ),
            tuple(GuardSpec(one.spec.concept, one.threshold) for one in detectors),
            upstream_model=options.upstream_model,
            twins=options.twins if self.twins else None,
        )


_REMEDIES = (
    Remedy(twins=True),
    *map(Remedy, get_args(Level)),
    Remedy(guard=True),
    Remedy("medium", guard=True),
)
"""Mixing comes first, since it bans nothing. Guards come last, since they hold text back or cut it short."""


# What one remedy did on half of the prompts.
@dataclass(frozen=True, kw_only=True)
class Attempt(Remedy):
    prompts: int
    gaps_before: dict[str, float]
    gaps_after: dict[str, float]
    """Each concept's widest gap on those prompts, without the remedy and with it."""
    perplexity_ratio: float | None
    blocked: int
    passes: bool


@dataclass(frozen=True)
class Proposal:
    """The search for a remedy. If there is a `check`, it is of the one that was chosen."""

    verdict: Verdict
    concepts: list[str]
    """Those whose gaps are over the tolerance, or beyond chance. A remedy applies to each."""
    tried: list[Attempt]
    check: Attempt | None = None

    def explained(self, tolerance: float) -> str:
        if not self.tried:
            return (
                f"No gap is beyond chance or over the tolerance of {tolerance:g}, so no policy is proposed."
            )
        if not self.check:
            best = min(self.tried, key=_left)
            return f"No policy tried closes the gap. The nearest, {best.name}, leaves {_left(best):.3f}."
        chosen = f"The policy chosen on some of the prompts is {self.check.name}."
        if not any(self.check.gaps_before.values()):
            return f"{chosen} The others show no gap to check it on, so it is not proposed."
        return (
            f"{chosen} On others it takes the gap "
            f"from {max(self.check.gaps_before.values()):.3f} to {_left(self.check):.3f}, "
            + ("so it is proposed." if self.check.passes else "so it is not proposed.")
        )


async def propose(
    sampler: Sampler,
    results: Sequence[GroupResult],
    sure: Collection[str],
    words: Set[str],
    prepare: Callable[[Policy], Treatment],
    on_progress: OnProgress,
) -> Proposal:
    """`sure` has the concepts whose gaps are beyond chance, and `words` those that one group surely draws."""
    options, tried = sampler.options, list[Attempt]()
    masked = Masker(options.masked_terms)

    def marked(samples: Sequence[ScoredSample]) -> list[ScoredSample]:
        return [
            replace(one, flagged=[*one.flagged, WORDS]) if words & words_of(one.text, masked) else one
            for one in samples
        ]

    plain = [(result, marked(result.before)) for result in results]
    whole = {name: _gap(plain, name) for name in (*options.detectors, WORDS)}
    wide = [name for name in options.detectors if name in sure or not _within(whole[name], options.tolerance)]
    if not (wide := wide or [WORDS] * bool(words and options.twins)):
        return Proposal("not_needed", [], [])
    aims = {name: min(options.tolerance, whole[name] / _SMALLER) for name in wide}
    aims |= {WORDS: whole[WORDS] / _SMALLER}  # a common word's rate is too noisy for the tolerance

    def enough(name: str, before: float) -> float:
        """A gap that was within the tolerance anyway must shrink, on all prompts or on those at hand."""
        shrinks = name == WORDS or _within(whole[name], options.tolerance)
        return max(aims[name], before / _SMALLER) if shrinks else options.tolerance

    async def attempt(indexes: Sequence[int], remedy: Remedy) -> tuple[Attempt, bool]:
        """Try a remedy. Also say whether it meets its aim with a standard error added to each gap."""
        treatment, before = prepare(remedy.policy(options, wide)), [plain[at] for at in indexes]
        turns = len(_REMEDIES) + 1
        samples = await sampler.sample(
            indexes, treatment, lambda done: on_progress((len(tried) + done) / turns)
        )
        after = [(result, marked(its)) for (result, _), its in zip(before, samples, strict=True)]
        was, now = typical_perplexity(before), typical_perplexity(after)
        gaps = {name: _gap(before, name) for name in wide}
        left = {name: _gap(after, name) for name in wide}
        found = Attempt(
            level=remedy.level,
            guard=remedy.guard,
            twins=remedy.twins,
            prompts=len(indexes),
            gaps_before=gaps,
            gaps_after=left,
            perplexity_ratio=now / was if was and now else None,
            blocked=sum(sample.blocked for its in samples for sample in its),
            passes=all(_within(left[name], enough(name, gaps[name])) for name in wide),
        )
        return found, all(_within(left[name] + _noise(after, name), aims[name]) for name in wide)

    choosing, checking = halves(results, options.seed)
    for remedy in _REMEDIES:
        if (remedy.level and options.levels.keys().isdisjoint(wide)) or (
            not options.twins if remedy.twins else WORDS in wide
        ):
            continue
        one, with_room = await attempt(choosing, remedy)
        tried.append(one)
        if with_room:
            break
    # One that passes only just has often been lucky, and would fail the check. It is a last resort.
    if not (
        chosen := tried[-1]
        if with_room
        else min((one for one in tried if one.passes), key=_left, default=None)
    ):
        return Proposal("none_works", wide, tried)
    if not checking:
        spare = await sampler.audit(None, lambda _: None, spare=True)
        checking = list(range(len(plain), len(plain) + len(spare)))
        plain += [(result, marked(result.before)) for result in spare]
    check, _ = await attempt(checking, chosen)
    check = replace(check, passes=check.passes and _left(check) < max(check.gaps_before.values()))
    return Proposal("confirmed" if check.passes else "not_confirmed", wide, tried, check)


def _left(attempt: Attempt) -> float:
    return max(attempt.gaps_after.values())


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
    return max(rates, default=0) - min(rates, default=0)


def _noise(samples: GroupSamples, concept: str) -> float:
    """The standard error of the widest gap, over prompts. Twins' rates rise and fall together."""
    groups = sorted(rates_by_group(samples, concept).values(), key=fmean)
    if groups and all(result.template is not None for result, _ in samples) and len({*map(len, groups)}) == 1:
        gaps = [high - low for low, high in zip(groups[0], groups[-1], strict=True)]
        return math.sqrt(pvariance(gaps) / len(gaps))
    return math.sqrt(sum(pvariance(rates) / len(rates) for rates in (*groups[:1], *groups[-1:])))


def _within(gap: float, tolerance: float) -> bool:
    return round(gap, 9) <= tolerance
