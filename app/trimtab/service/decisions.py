"""List, mark and delete the decisions that policies have kept."""

from dataclasses import dataclass

from trimtab.decisions.decision import Decision, Mark
from trimtab.errors import DecisionNotFound, InvalidRequest
from trimtab.store.decisions import DecisionFilter, DecisionStore
from trimtab.store.marks import MarkStore
from trimtab.store.paging import Page, Paging


@dataclass(frozen=True)
class Decisions:
    """The operations behind `/decisions`."""

    store: DecisionStore
    mark_store: MarkStore

    def all(self, which: DecisionFilter, paging: Paging) -> Page[Decision]:
        return self.store.newest(which, paging)

    def get(self, decision_id: str) -> Decision:
        if found := self.store.find(decision_id):
            return found
        raise _not_found(decision_id)

    def mark(self, decision_id: str, concept: str, positive: bool) -> Decision:
        """Note whether the text shows a concept."""
        self.mark_store.put(self._about(decision_id, concept), concept, positive)
        return self.get(decision_id)

    def unmark(self, decision_id: str, concept: str) -> None:
        """Take a mark back, even if its decision has expired."""
        if not self.mark_store.delete(decision_id, concept):
            self._about(decision_id, concept)

    def marks(self, concept: str | None, paging: Paging) -> Page[Mark]:
        return self.mark_store.newest(concept, paging)

    def delete(self, decision_id: str) -> None:
        if not self.store.delete(decision_id):
            raise _not_found(decision_id)

    def _about(self, decision_id: str, concept: str) -> Decision:
        decision = self.get(decision_id)
        judged = dict.fromkeys(one.concept for one in decision.guard_scores)
        if concept not in judged:
            raise InvalidRequest(f"The decision is not about {concept!r}. It is about: {', '.join(judged)}.")
        return decision


def _not_found(decision_id: str) -> DecisionNotFound:
    return DecisionNotFound(f"There is no decision {decision_id!r}. It may have expired or been deleted.")
