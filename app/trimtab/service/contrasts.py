"""From the contrast that a request gives to one whose concepts are pinned, with their experts."""

from dataclasses import dataclass, replace

from trimtab.errors import ContrastNotFound, InvalidRequest
from trimtab.experts.interventions import Plan
from trimtab.experts.references import Reference
from trimtab.model.tokenizer import Tokenizer
from trimtab.parity.contrast import BUILT_IN, Contrast
from trimtab.parity.solver import Solver
from trimtab.service.library import Library
from trimtab.service.limits import check_limit
from trimtab.service.references import again_if_deleted


def built_in(name: str) -> Contrast:
    if name not in BUILT_IN:
        raise ContrastNotFound(
            f"There is no contrast {name!r}. Send two sides, or name one of: {', '.join(BUILT_IN)}."
        )
    return BUILT_IN[name]


@dataclass(frozen=True)
class Contrasts:
    tokenizer: Tokenizer
    library: Library
    max_words: int

    @again_if_deleted
    def solver(self, contrast: Contrast | str, plan: Plan) -> Solver:
        contrast = built_in(contrast) if isinstance(contrast, str) else contrast
        count = sum(len(side.words) + len(side.cues) for side in contrast.sides)
        check_limit("Words and cues in the contrast", count, self.max_words)
        references = [Reference.parse(side.concept) for side in contrast.sides]
        if references[0].name == references[1].name:
            raise InvalidRequest(
                f"Both sides of the contrast have the concept {references[0].name}. Each needs its own, "
                "which raises its words and not the other's."
            )
        versions = [self.library.usable(reference, "ranking") for reference in references]
        first, second = (
            replace(side, concept=version.reference)
            for side, version in zip(contrast.sides, versions, strict=True)
        )
        rankings = [self.library.ranking(version.id) for version in versions]
        solver = Solver(Contrast((first, second)), self.tokenizer, rankings, plan)
        check_limit("Further tokens in the contrast's words", solver.spellings.beginnings, self.max_words)
        return solver
