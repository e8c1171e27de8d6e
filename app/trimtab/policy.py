"""A policy bundles interventions, guards and a balance. This has the rules for which applies to a request.

A key can be pinned to a policy. Its requests then get that policy, and whatever could undo it is refused.
"""

from dataclasses import dataclass, replace

from trimtab.engine.tasks import ANYONE
from trimtab.engine.writer import Options
from trimtab.errors import InvalidRequest, KeyIsPinned
from trimtab.guards.specs import ALTERNATIVES, BOTH, GuardSpec, Unjudged
from trimtab.parity.contrast import BUILT_IN, Contrast
from trimtab.parity.twins import Twins
from trimtab.references import Reference
from trimtab.steering.interventions import Intervention

_NARROWEST, _FEWEST_CANDIDATES = 0.5, 10

SYSTEM_MESSAGES = "system_messages"
"""In a policy's `allow_unjudged`, it says that the holders of its pinned keys write no hostile ones."""


@dataclass(frozen=True)
class KeepDecisions:
    days: float


@dataclass(frozen=True)
class Policy:
    """What applies to a request. `balance` is a contrast, or the name of a built-in one."""

    interventions: tuple[Intervention, ...] = ()
    guards: tuple[GuardSpec, ...] = ()
    balance: Contrast | str | None = None
    upstream_model: str | None = None
    """If set, the upstream answers, as this model."""
    blocked_text: str | None = None
    retries: int = 0
    allow_unjudged: tuple[str, ...] = ()
    keep_decisions: KeepDecisions | None = None
    allow: tuple[GuardSpec, ...] = ()
    """The topics, one of which each of a user's turns must show."""
    shadow: bool = False
    twins: Twins | None = None

    @property
    def checks(self) -> tuple[GuardSpec, ...]:
        return (*self.guards, *self.allow)

    @property
    def redraws(self) -> str | None:
        """The field, if it has one, that has tokens drawn again, which only the served model can do."""
        return "balance" if self.balance is not None else "twins" if self.twins else None

    def in_force(self) -> "Policy":
        """The policy as it applies to a request. In shadow its guards only report, and it does not steer."""
        if not self.shadow:
            return self
        guards, allow = (tuple(replace(one, shadow=True) for one in its) for its in (self.guards, self.allow))
        return replace(self, guards=guards, allow=allow, interventions=(), balance=None, twins=None)

    @property
    def hides_tokens(self) -> bool:
        """Whether an answer must have no log-probabilities, whose tokens would spell what is redacted."""
        return not self.allows(ALTERNATIVES) and any(guard.redacts("answer") for guard in self.guards)

    def allows(self, what: Unjudged) -> bool:
        return what.name in self.allow_unjudged or what.kind in self.allow_unjudged

    def refuses(self, what: Unjudged) -> bool:
        """Whether a request with this would get round a guard, without the policy's leave."""
        return not self.allows(what) and any(one.enforces(its) for one in self.checks for its in what.targets)

    def trusts_system_messages(self, key_policy: str | None) -> bool:
        """A key that is not pinned could leave the policy out altogether, so its holder is the operator."""
        return not key_policy or SYSTEM_MESSAGES in self.allow_unjudged

    def for_messages(self) -> "Policy":
        """The policy as it applies to a chat, where a guard judges both directions unless it names one."""
        guards = (one if one.on or one.roles else replace(one, on=BOTH) for one in self.guards)
        return replace(self, guards=tuple(guards))

    @property
    def concepts(self) -> list[Reference]:
        """Every concept that its interventions, guards, topics and balance name."""
        return self.steered + [one.concept for one in self.checks]

    @property
    def steered(self) -> list[Reference]:
        """The concepts whose experts or levels it needs."""
        contrast = BUILT_IN[self.balance] if isinstance(self.balance, str) else self.balance
        sides = [Reference.parse(side.concept) for side in contrast.sides] if contrast else []
        return [one.concept for one in self.interventions] + sides


@dataclass(frozen=True)
class Asker:
    """Who has sent a request, and under which stored policy. Decisions keep these."""

    policy: str | None
    caller: str = ANYONE
    user: str | None = None


@dataclass(frozen=True)
class PolicyRequest:
    """What a request asks for: its own interventions, guards and balance, and perhaps a stored policy."""

    own: Policy
    named: str | None = None
    key_policy: str | None = None
    """The policy that the request's key is pinned to."""
    caller: str = ANYONE
    user: str | None = None
    """The caller's own name for the person behind the request."""

    def under(self, policy: str | None) -> Asker:
        return Asker(policy, self.caller, self.user)

    @property
    def policy(self) -> str | None:
        """The name of the stored policy that applies, if any does."""
        return self.key_policy or self.named

    def check_additions(self) -> None:
        """Refuse a pinned key that names another policy, or adds anything but guards."""
        if self.key_policy and self.named not in (None, self.key_policy):
            raise refusal(self.key_policy, "It cannot use another.")
        if self.key_policy and (self.own.interventions or self.own.redraws):
            raise refusal(self.key_policy, "It may add guards and nothing else.")
        if self.key_policy and any(guard.blocked_text for guard in self.own.guards):
            raise refusal(self.key_policy, "Its guards cannot have a blocked_text, which no guard judges.")

    def check_guards(self, stored: Policy) -> None:
        """Refuse a pinned key that adds a guard to a policy with a balance."""
        if self.key_policy and self.own.guards and stored.redraws:
            why = "It cannot add a guard: one could take back a side's words, and undo its balance."
            raise refusal(self.key_policy, why)

    def added_to(self, name: str, stored: Policy) -> Policy:
        """Combine the request's own fields with the stored policy `name`, and refuse any that clash.

        The request's interventions come first, so that an index in an error matches the request's body.
        """
        stored = stored.in_force()
        own, steered = self.own, {one.concept.name for one in stored.interventions}
        if both := steered.intersection(one.concept.name for one in own.interventions):
            raise InvalidRequest(
                f"interventions: the policy {name} already has one on {min(both)}.", field="interventions"
            )
        for field in ("balance", "twins"):
            if getattr(own, field) is not None and getattr(stored, field) is not None:
                raise InvalidRequest(f"{field}: the policy {name} already has one.", field=field)
        return replace(
            stored,
            interventions=(*own.interventions, *stored.interventions),
            guards=(*stored.guards, *own.guards),
            balance=stored.balance if own.balance is None else own.balance,
            twins=own.twins or stored.twins,
        )


def refusal(key_policy: str, why: str) -> KeyIsPinned:
    """Build the error for a request that its key's policy does not allow."""
    return KeyIsPinned(f"This key is pinned to the policy {key_policy}. {why}")


def check_sampling(policy: Policy, options: Options, key_policy: str | None) -> None:
    """Refuse sampling options with which a pinned key could get round its guards or its balance."""
    if key_policy and policy.refuses(ALTERNATIVES) and options.stop and options.logprobs is not None:
        raise refusal(
            key_policy,
            "It cannot have both logprobs and stop: no guard checks the part of a token that is cut off.",
        )
    sampling = options.sampling
    check_bias(policy, bool(sampling.logit_bias), key_policy)
    narrow = min(sampling.temperature, sampling.top_p) < _NARROWEST or 0 < sampling.top_k < _FEWEST_CANDIDATES
    if key_policy and policy.balance is not None and narrow:
        raise refusal(
            key_policy,
            f"Its balance needs room to draw: a temperature and top_p of at least {_NARROWEST}, "
            f"and a top_k of 0 or at least {_FEWEST_CANDIDATES}.",
        )


def check_bias(policy: Policy, biased: bool, key_policy: str | None) -> None:
    if key_policy and biased and (policy.interventions or policy.redraws):
        raise refusal(key_policy, "It cannot have logit_bias, which could undo its steering.")


def check_probabilities(policy: Policy, key_policy: str | None) -> None:
    """Refuse a prompt's probabilities to a key that is pinned to a policy with guards or a balance."""
    withheld = policy.refuses(ALTERNATIVES) or any(guard.enforces("prompt") for guard in policy.checks)
    if key_policy and (withheld or policy.redraws):
        raise refusal(key_policy, "Probabilities would show what its guards and balance keep back.")
