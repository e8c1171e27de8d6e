"""Manage stored policies, and work out which interventions, guards and balance apply to a request."""

from dataclasses import dataclass

from trimtab.concepts.starters import MODERATION
from trimtab.detection.detector import DetectorSpec
from trimtab.errors import InvalidRequest, NoGuards, PolicyNotFound
from trimtab.policy import Policy, PolicyRequest, refusal
from trimtab.service.detection import Detection
from trimtab.service.steering import Contrasts, Steering
from trimtab.store.policies import PolicyStore
from trimtab.store.records import NamedPolicy, Page, Paging


@dataclass(frozen=True)
class Policies:
    """The operations behind `/policies`, and the lookup of the policy that applies to a request."""

    model: str
    """The served model's name."""
    store: PolicyStore
    steering: Steering
    detection: Detection
    contrasts: Contrasts

    def put(self, name: str, policy: Policy) -> None:
        """Create or replace a policy.

        It is resolved first, as for a request, so that a policy which cannot run never replaces one that can.
        """
        if name == self.model:
            raise InvalidRequest(f"{name} is the name of the served model. Give the policy another.")
        if policy.interventions or policy.balance is not None:
            plan, _ = self.steering.resolve(policy.interventions)
            if policy.balance is not None:
                self.contrasts.solver(policy.balance, plan)
        self.detection.guards(policy.guards, choices=0)
        self.store.put(name, policy)

    def get(self, name: str) -> NamedPolicy:
        if found := self.store.find(name):
            return found
        raise PolicyNotFound(
            f"There is no policy {name!r}. GET /policies lists those there are; "
            f"the served model is {self.model!r}."
        )

    def all(self, paging: Paging) -> Page[NamedPolicy]:
        return self.store.all(paging)

    def delete(self, name: str) -> None:
        self.store.delete(self.get(name).name)

    def in_force(self, request: PolicyRequest) -> Policy:
        """Return what applies to a request: its stored policy, if any, with its own additions.

        The policy is read for each request, so that a change reaches every server's next answer.
        """
        request.check_additions()
        if request.policy is None:
            return request.own
        stored = self.get(request.policy).policy
        request.check_guards(stored)
        return request.added_to(request.policy, stored)

    def for_moderation(self, request: PolicyRequest) -> tuple[str | None, tuple[DetectorSpec, ...]]:
        """Return the policy's name and the guards that `/v1/moderations` checks a text with.

        Callers send the names of OpenAI's models, so an unknown name means the policy `moderation`.
        """
        candidates = (self.store.find(one) for one in (request.named, MODERATION) if one)
        stored = self.get(request.key_policy) if request.key_policy else next(filter(None, candidates), None)
        if stored and stored.starter and request.own.guards and request.policy != stored.name:
            stored = None  # a caller that brings guards gets none that nobody asked for
        name = stored.name if stored else None
        if guards := (request.added_to(stored.name, stored.policy) if stored else request.own).guards:
            return name, guards
        raise NoGuards(
            f"The policy {name} has no guards, so nothing can be checked."
            if name
            else f"Nothing can be checked. Name a policy as the model, or PUT /policies/{MODERATION}."
        )

    def check_changeable(self, concept: str, key_policy: str | None) -> None:
        """Refuse a pinned key's change to a concept that its own policy uses.

        A new version or threshold of that concept would change the policy.
        """
        if key_policy and any(used.name == concept for used in self.get(key_policy).policy.concepts):
            raise refusal(key_policy, f"It cannot change its {concept}.")
