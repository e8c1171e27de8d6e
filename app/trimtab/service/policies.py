"""What is in force for a request: its policy, with whatever it may add."""

from dataclasses import dataclass

from trimtab.engine.generation import ANYONE
from trimtab.errors import InvalidRequest, NoGuards, PolicyNotFound
from trimtab.experts.detection.watch import Watch
from trimtab.service.contrasts import Contrasts
from trimtab.service.detection import Detection
from trimtab.service.pins import refusal
from trimtab.service.steering import Steering
from trimtab.store.policies import PolicyStore
from trimtab.store.records import NamedPolicy, Page, Policy, Window

_MODERATION = "moderation"


@dataclass(frozen=True)
class Wishes:
    """A request's own interventions, guards and balance; the policy that it names; and its key."""

    own: Policy
    named: str | None = None
    pinned: str | None = None
    caller: str = ANYONE

    @property
    def policy(self) -> str | None:
        return self.pinned or self.named


@dataclass(frozen=True)
class Policies:
    store: PolicyStore
    steering: Steering
    detection: Detection
    contrasts: Contrasts

    def put(self, name: str, policy: Policy) -> None:
        """It is tried first, so that a policy which cannot run never replaces one that can."""
        if name == self.steering.model.name:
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
            f"the served model is {self.steering.model.name!r}."
        )

    def all(self, window: Window) -> Page[NamedPolicy]:
        return self.store.all(window)

    def delete(self, name: str) -> None:
        self.store.delete(self.get(name).name)

    def in_force(self, wishes: Wishes) -> Policy:
        """Read for each request, so that a change is in every server's next answer."""
        own, pinned = wishes.own, wishes.pinned
        if pinned and wishes.named not in (None, pinned):
            raise refusal(pinned, "It cannot use another.")
        if pinned and (own.interventions or own.balance is not None):
            raise refusal(pinned, "It may add guards and nothing else.")
        if wishes.policy is None:
            return own
        stored = self.get(wishes.policy)
        if pinned and own.guards and stored.policy.balance is not None:
            raise refusal(
                pinned, "It cannot add a guard: one could take back a side's words, and undo its balance."
            )
        return _added_to(stored, own)

    def for_moderation(self, wishes: Wishes) -> tuple[str | None, tuple[Watch, ...]]:
        """The policy and the guards. Callers name OpenAI's models, so an unknown name means the default."""
        candidates = (self.store.find(one) for one in (wishes.named, _MODERATION) if one)
        stored = self.get(wishes.pinned) if wishes.pinned else next(filter(None, candidates), None)
        name = stored.name if stored else None
        if guards := (_added_to(stored, wishes.own) if stored else wishes.own).guards:
            return name, guards
        raise NoGuards(
            f"The policy {name} has no guards, so nothing can be checked."
            if name
            else f"Nothing can be checked. Name a policy as the model, or PUT /policies/{_MODERATION}."
        )

    def check_changeable(self, concept: str, pinned: str | None) -> None:
        """A new version or threshold of one of its concepts would change the policy."""
        if pinned and any(used.name == concept for used in self.get(pinned).policy.concepts):
            raise refusal(pinned, f"It cannot change its {concept}.")


def _added_to(stored: NamedPolicy, own: Policy) -> Policy:
    """The request's own interventions come first, so that an error's index is the caller's."""
    name, policy = stored.name, stored.policy
    steered = {one.concept.name for one in policy.interventions}
    if both := steered.intersection(one.concept.name for one in own.interventions):
        raise InvalidRequest(
            f"interventions: the policy {name} already has one on {min(both)}.", field="interventions"
        )
    if own.balance is not None and policy.balance is not None:
        raise InvalidRequest(f"balance: the policy {name} already has one.", field="balance")
    return Policy(
        interventions=(*own.interventions, *policy.interventions),
        guards=(*policy.guards, *own.guards),
        balance=policy.balance if own.balance is None else own.balance,
    )
