"""From a request's interventions to the plan of one edit. One that cannot be applied is an error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trimtab.errors import InvalidRequest
from trimtab.experts.interventions import Calibrated, Explicit, Intervention, Plan, plan
from trimtab.model.model import Model
from trimtab.service.library import Library
from trimtab.service.limits import check_limit
from trimtab.service.references import again_if_deleted
from trimtab.store.records import Version


@dataclass(frozen=True)
class Steering:
    model: Model
    library: Library
    max_interventions: int

    @again_if_deleted
    def resolve(self, interventions: Sequence[Intervention]) -> tuple[Plan, list[Explicit]]:
        """The plan, and the interventions spelled out and pinned to the versions that it was made from."""
        self.model.check_writes()
        check_limit("interventions", len(interventions), self.max_interventions)
        resolved = [self._spell_out(index, one) for index, one in enumerate(interventions)]
        by_id = [(version.id, one) for version, one in resolved]
        made = plan(self.model, by_id, self.library.ranking, lambda its: self.library.arrays(its).statistics)
        return made, [one for _, one in resolved]

    def _spell_out(self, index: int, one: Intervention) -> tuple[Version, Explicit]:
        if isinstance(one, Calibrated):
            version = self.library.usable(one.concept, "everything")
            assert version.calibration
            curve = version.calibration[one.mode]
            return version, Explicit(version.pinned, one.mode, curve.method, curve.levels[one.level])
        version = self.library.usable(one.concept, "ranking" if one.method == "experts" else "everything")
        if one.k and one.k > (version.max_k or 0):
            raise InvalidRequest(
                f"interventions[{index}].k is {one.k}, "
                f"but {version.reference} has {version.max_k} experts stored.",
                max_k=version.max_k,
            )
        return version, replace(one, concept=version.pinned)
