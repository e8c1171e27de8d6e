"""List, mark and delete the decisions that policies have kept, and turn their marks into sentences."""

from dataclasses import dataclass

from trimtab.decisions.decision import Decision
from trimtab.errors import DecisionNotFound, InvalidRequest
from trimtab.service.keeper import Keeper
from trimtab.store.decisions import DecisionFilter, DecisionStore
from trimtab.store.records import Page, Paging


@dataclass(frozen=True)
class Decisions:
    """The operations behind `/decisions`."""

    store: DecisionStore
    keeper: Keeper

    def all(self, which: DecisionFilter, paging: Paging) -> Page[Decision]:
        self.keeper.flush()
        return self.store.newest(which, paging)

    def get(self, decision_id: str) -> Decision:
        if not (found := self.store.find(decision_id)):
            self.keeper.flush()
        if found := found or self.store.find(decision_id):
            return found
        raise DecisionNotFound(f"There is no decision {decision_id!r}. It may have expired or been deleted.")

    def mark(self, decision_id: str, concept: str, positive: bool | None) -> Decision:
        """Note whether the text shows a concept, or with None take that back."""
        judged = dict.fromkeys(one.concept for one in self.get(decision_id).verdicts)
        if concept not in judged:
            raise InvalidRequest(f"The decision is not about {concept!r}. It is about: {', '.join(judged)}.")
        self.store.mark(decision_id, concept, positive)
        return self.get(decision_id)

    def delete(self, decision_id: str) -> None:
        self.store.delete(self.get(decision_id).id)

    def marked(self, concept: str) -> tuple[list[str], list[str]]:
        """The texts that moderators have marked as positives of a concept, and as negatives."""
        if not (marks := self.store.marks(concept)):
            raise InvalidRequest(
                f"from_marks: no kept decision has a mark for {concept}. "
                f"PUT /decisions/{{id}}/marks/{concept} makes one.",
                field="from_marks",
            )
        return [text for text in marks if marks[text]], [text for text in marks if not marks[text]]
