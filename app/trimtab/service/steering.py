"""Turn the concepts that a request names into a plan of edits, and into the solver for its contrast."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

from trimtab.engine.writer import Writer
from trimtab.errors import ContrastNotFound, InvalidRequest, check_limit
from trimtab.parity.contrast import BUILT_IN, Contrast
from trimtab.parity.solver import Solver
from trimtab.references import Reference
from trimtab.service.library import Library, again_if_deleted
from trimtab.steering.interventions import Calibrated, Explicit, Intervention, Plan, plan
from trimtab.steering.methods import Method
from trimtab.store.records import Version

_PLANS_KEPT = 128


@dataclass(frozen=True)
class Steering:
    """Resolves a request's interventions against the stored concepts."""

    writer: Writer
    library: Library
    max_interventions: int

    @again_if_deleted
    def resolve(self, interventions: Sequence[Intervention]) -> tuple[Plan, list[Explicit]]:
        """Return the plan of edits, and the interventions as applied: with exact versions and strengths."""
        self.writer.model.check_can_predict()
        check_limit("interventions", len(interventions), self.max_interventions)
        resolved = [self._spell_out(index, one) for index, one in enumerate(interventions)]
        return self._plan(tuple((version.id, one) for version, one in resolved)), [one for _, one in resolved]

    @cached_property
    def _plan(self) -> Callable[[Sequence[tuple[int, Explicit]]], Plan]:
        """Requests that steer alike get the same edit, which the engine then has in its buffers already."""
        library = self.library
        return lru_cache(_PLANS_KEPT)(
            partial(plan, self.writer.model, ranking=library.ranking, statistics=library.statistics)
        )

    def _spell_out(self, index: int, one: Intervention) -> tuple[Version, Explicit]:
        """Find an intervention's version, and fill in what it leaves to the calibration."""
        if isinstance(one, Calibrated):
            version, one = self._calibrated(index, one)
        elif one.method == "experts":
            version = self.library.usable(one.concept, "experts")
        else:
            version = self.library.calibrated(one.concept, one.mode)
        if one.method != "experts":
            self._check_statistics(index, version, one.method)
        if one.k and one.k > (version.max_k or 0):
            raise InvalidRequest(
                f"interventions[{index}].k is {one.k}, "
                f"but {version.reference} has {version.max_k} experts stored.",
                max_k=version.max_k,
            )
        return version, replace(one, concept=version.reference)

    def _calibrated(self, index: int, one: Calibrated) -> tuple[Version, Explicit]:
        if not self.writer.model.can_generate:
            raise InvalidRequest(
                f"interventions[{index}]: {self.writer.model.name} writes no text, so it has no levels. "
                'Give a number of experts, as in "k": 10, or a method and a strength.'
            )
        version = self.library.calibrated(one.concept, one.mode)
        chosen = version.curves[one.mode].chosen[one.level]
        return version, Explicit(version.reference, one.mode, chosen.method, chosen.strength, chosen.k)

    def _check_statistics(self, index: int, version: Version, method: Method) -> None:
        statistics, place = self.library.statistics(version.id), f"interventions[{index}]"
        if method == "words" and not statistics.has_words:
            raise InvalidRequest(
                f"{place}: {version.reference} has no key words, so give a level or another method. "
                "A concept gets them when it is learned on a decoder, if its positives share a subject."
            )


def built_in(name: str) -> Contrast:
    """Return the built-in contrast with this name, or raise `ContrastNotFound`."""
    if name not in BUILT_IN:
        raise ContrastNotFound(
            f"There is no contrast {name!r}. Send its sides, or name one of: {', '.join(BUILT_IN)}."
        )
    return BUILT_IN[name]


@dataclass(frozen=True)
class Contrasts:
    """Resolves the contrast of an audit or a balance against the stored concepts."""

    writer: Writer
    library: Library
    max_words: int

    @again_if_deleted
    def solver(self, contrast: Contrast | str, plan: Plan) -> Solver:
        """Check a contrast, and build its solver on top of `plan`, with an exact version for each side."""
        contrast = built_in(contrast) if isinstance(contrast, str) else contrast
        count = sum(len(side.words) + len(side.cues) for side in contrast.sides)
        check_limit("Words and cues in the contrast", count, self.max_words)
        references = [Reference.parse(side.concept) for side in contrast.sides]
        name, times = Counter(reference.name for reference in references).most_common(1)[0]
        if times > 1:
            who = "Both" if len(references) == 2 else "Several"
            raise InvalidRequest(
                f"{who} sides of the contrast have the concept {name}. "
                "Each needs its own, which raises its words and no other side's."
            )
        versions = [self.library.usable(reference, "experts") for reference in references]
        sides = tuple(
            replace(side, concept=str(version.reference))
            for side, version in zip(contrast.sides, versions, strict=True)
        )
        rankings = [self.library.ranking(version.id) for version in versions]
        solver = Solver(Contrast(sides), self.writer.model.tokenizer, rankings, plan)
        check_limit("Further tokens in the contrast's words", solver.spellings.beginnings, self.max_words)
        return solver
