"""What an audit's job does: from its stored prompts and pinned concepts to its results."""

from dataclasses import dataclass
from typing import TypeVar

from trimtab.engine.engine import Engine
from trimtab.engine.runner import OnProgress
from trimtab.errors import AuditNotFound, ConceptNotFound
from trimtab.experts.interventions import plan
from trimtab.experts.ranking import Expert
from trimtab.experts.references import Reference
from trimtab.parity.audit import Auditor, Result
from trimtab.parity.solver import Solver
from trimtab.parity.summary import AuditSummary, summarise
from trimtab.store.arrays import ArrayStore
from trimtab.store.audits import AuditStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.records import Window

T = TypeVar("T")


@dataclass(frozen=True)
class AuditJob:
    engine: Engine
    catalogue: Catalogue
    arrays: ArrayStore
    audits: AuditStore

    async def run(self, audit_id: str, on_progress: OnProgress) -> tuple[list[Result], AuditSummary]:
        prompts = self.audits.prompts(audit_id)
        if not (audit := self.audits.find(audit_id)):
            raise AuditNotFound("The audit has been deleted.")
        model = self.engine.model
        sides = [self._id(Reference.parse(side.concept)) for side in audit.contrast.sides]
        steered = [(self._id(one.concept), one) for one in audit.interventions]
        rankings = [self._ranking(version_id, audit.terms.max_k) for version_id in sides]
        throughout = plan(model, steered, self._ranking, lambda its: self.arrays.read(its).statistics)
        solver = Solver(audit.contrast, model.tokenizer, rankings, throughout)
        results = await Auditor(self.engine, solver, audit.terms).audit(prompts, on_progress)
        return results, summarise(audit.contrast, results)

    def _id(self, pinned: Reference) -> int:
        return _present(self.catalogue.find(pinned.name, pinned.number), str(pinned)).id

    def _ranking(self, version_id: int, k: int | None = None) -> list[Expert]:
        return _present(self.catalogue.experts(version_id, Window(k)).items)


def _present(found: T | None, what: str = "A concept") -> T:
    if not found:
        raise ConceptNotFound(f"{what} was deleted before the audit began.")
    return found
