"""What a request's guards have found, by the guards' places."""

import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trimtab.detection.findings import Finding, Findings
from trimtab.detection.specs import AppliedDetector
from trimtab.guards.specs import Action, Role


def new_id() -> str:
    return secrets.token_hex(12)


@dataclass(frozen=True)
class Judged:
    """A message, an answer or a field of a request."""

    role: Role | None
    position: int | None
    """Among the request's messages. An answer comes after them."""
    said: Sequence[str]
    findings: Findings


@dataclass(frozen=True)
class Hearing:
    """What the guards made of a prompt."""

    findings: Findings = field(default_factory=dict)
    """In its newest turn, and in what belongs to no turn."""
    new: Sequence[Judged] = ()
    """What no earlier request of the chat has held, or else has tripped a guard now."""
    left_out: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """For each guard, the positions of the earlier turns' messages that it keeps from the model."""
    messages: int | None = None
    id: str = field(default_factory=new_id)


@dataclass
class Record:
    """One choice, and its prompt."""

    prompt: Hearing = field(default_factory=Hearing)
    answer: Findings = field(default_factory=dict)
    earlier_trips: Counter[int] = field(default_factory=Counter)
    """Trips on text that was taken back, by a rewind or by asking again."""
    written: Sequence[str] | None = None
    """The texts of the answer, if there is one."""
    halted: bool = False
    """Whether the served model's answer ended because its rewinds were used up."""
    id: str = field(default_factory=new_id)


@dataclass(frozen=True)
class GuardResult:
    """What one guard did to a choice. A finding is None if there was no such text for it to score."""

    detector: AppliedDetector
    action: Action
    shadow: bool
    trips: int
    review: bool
    prompt: Finding | None
    answer: Finding | None
    left_out: Sequence[int]
    unjudged: list[str]
    """What it could not judge, and would have refused if it blocked."""
