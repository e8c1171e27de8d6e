"""A guard as a request or a policy names it, and what no guard can judge."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from trimtab.detection.findings import Finding
from trimtab.detection.specs import DetectorSpec

Target: TypeAlias = Literal["prompt", "answer"]
Action: TypeAlias = Literal["block", "report", "redact", "allow"]
Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

BOTH: tuple[Target, ...] = ("prompt", "answer")
_ROLES: dict[object, Role] = {role: role for role in get_args(Role)} | {
    "developer": "system",
    "function": "tool",
}


@dataclass(frozen=True)
class GuardSpec(DetectorSpec):
    """A guard whose action is `allow` is one of a policy's topics. Those trip on a turn that shows none."""

    on: tuple[Target, ...] | None = None
    action: Action = "block"
    roles: tuple[Role, ...] | None = None
    review_from: float | None = None
    blocked_text: str | None = None
    shadow: bool = False
    """Whether it only says what it would have done."""

    @property
    def targets(self) -> tuple[Target, ...]:
        """What it judges. `Policy.for_messages` adds a chat's prompt where nothing has been said."""
        if self.on or not self.roles:
            return self.on or (BOTH if self.action == "redact" else ("answer",))
        return BOTH if "assistant" in self.roles else ("prompt",)

    @property
    def refuses(self) -> bool:
        return self.action in ("block", "allow")

    def blocks(self, target: Target) -> bool:
        return self.refuses and self.enforces(target)

    def redacts(self, target: Target) -> bool:
        return self.action == "redact" and self.enforces(target)

    def enforces(self, target: Target) -> bool:
        """Whether what it flags there must not get through."""
        return self.action != "report" and not self.shadow and target in self.targets

    def hears(self, role: Role | None, trusted: bool) -> bool:
        """Whether it judges a part of a prompt. No guard lets an unknown role by."""
        if self.roles:
            return "prompt" in self.targets and role in (*self.roles, None)
        return "prompt" in self.targets and (not trusted or self.action == "redact")

    def asks_for_review(self, finding: Finding) -> bool:
        return not finding.flagged and self.review_from is not None and finding.score >= self.review_from


def role_of(name: object) -> Role | None:
    return _ROLES.get(name) if isinstance(name, str) else None


@dataclass(frozen=True)
class Unjudged:
    """Something in a request that guards cannot judge."""

    name: str
    kind: str | None = None
    """Such as `images`. A policy allows it by this or by its name."""
    targets: tuple[Target, ...] = BOTH
    """What it could carry round a guard."""


ALTERNATIVES = Unjudged("logprobs", "logprobs", ("answer",))
