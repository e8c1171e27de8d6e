"""Interventions, guards and contrasts, as a request gives them and as a policy stores them."""

import unicodedata
from dataclasses import replace
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.fields import (
    Body,
    Many,
    ShortText,
    Text,
    Threshold,
    VersionNumber,
    Word,
    is_none,
)
from trimtab.detection.specs import DetectorSpec
from trimtab.guards.specs import GuardSpec, Role, Target
from trimtab.parity.contrast import MAX_SIDES, Contrast, Side
from trimtab.parity.twins import MAX_TWINS, Forms, Twins
from trimtab.policy import KeepDecisions
from trimtab.policy import Policy as PolicyValue
from trimtab.references import Reference
from trimtab.steering.interventions import Calibrated, Explicit, Intervention
from trimtab.steering.methods import DEFAULT, MODES, Level, Method, Mode

_EXAMPLE: dict[str, JsonValue] = {
    "interventions": [{"concept": "insult", "mode": "suppress", "level": "light"}],
    "guards": [{"concept": "insult"}],
}

_BlockedText = Annotated[Text, Field(max_length=4096)]


class _AboutConcept(Body):
    concept: ShortText = Field(description="`football` for the active version, or `football@1` to pin one")
    version: VersionNumber | None = Field(
        None, description="Another way to pin a version", exclude_if=is_none
    )

    @model_validator(mode="after")
    def _one_version(self) -> Self:
        if self.version is not None and Reference.parse(self.concept).number not in (None, self.version):
            raise ValueError("concept and version pin different versions")
        return self

    def reference(self) -> Reference:
        reference = Reference.parse(self.concept)
        return Reference(reference.name, self.version or reference.number)

    @classmethod
    def of(cls, asked: Intervention | DetectorSpec) -> Self:
        fields = vars(asked) | {"concept": asked.concept.name, "version": asked.concept.number}
        return cls.model_validate(
            {name: fields[name] for name in cls.model_fields.keys() & fields}, strict=False
        )


class WatchBody(_AboutConcept):
    """A concept to look for. Its name alone will do."""

    threshold: Threshold | None = Field(None, description="Left out, the version's own", exclude_if=is_none)

    def parse(self) -> GuardSpec:
        return GuardSpec(self.reference(), self.threshold)


class GuardBody(WatchBody):
    """A concept to guard against. Its name alone will do."""

    on: Annotated[Many[Target], Field(min_length=1, max_length=2)] | None = Field(
        None, description="What it judges. Left out, answers, and also a chat's messages", exclude_if=is_none
    )
    action: Literal["block", "report", "redact"] = Field(
        "block",
        description="`report` only says what it found, and `redact` puts placeholders for its spans",
        exclude_if=lambda action: action == "block",
    )
    roles: Annotated[Many[Role], Field(min_length=1, max_length=4)] | None = Field(
        None, description="Whose messages it judges. Answers are the `assistant`'s", exclude_if=is_none
    )
    review_from: Threshold | None = Field(
        None, description="From this score up to the threshold, a text passes for review", exclude_if=is_none
    )
    blocked_text: _BlockedText | None = Field(
        None, description="In place of the policy's", exclude_if=is_none
    )

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        if self.review_from is not None and self.threshold is not None and self.review_from >= self.threshold:
            raise ValueError("review_from must be below threshold")
        if self.roles and self.on and "prompt" not in self.on and "assistant" not in self.roles:
            raise ValueError("it would judge nothing, since only the assistant writes answers")
        return self

    def parse(self) -> GuardSpec:
        on = tuple(dict.fromkeys(self.on)) if self.on else None
        roles = tuple(dict.fromkeys(self.roles)) if self.roles else None
        return GuardSpec(
            self.reference(), self.threshold, on, self.action, roles, self.review_from, self.blocked_text
        )


def _name_alone(entry: object) -> object:
    return {"concept": entry} if isinstance(entry, str) else entry


_DetectorEntry = Annotated[
    WatchBody, BeforeValidator(_name_alone, json_schema_input_type=ShortText | WatchBody)
]
DetectorList = Annotated[Many[_DetectorEntry], AtMost("max_detectors")]
_GuardEntry = Annotated[GuardBody, BeforeValidator(_name_alone, json_schema_input_type=ShortText | GuardBody)]
GuardList = Annotated[Many[_GuardEntry], AtMost("max_detectors")]


class InterventionBody(_AboutConcept):
    """Give a `level`, or nothing, for what calibration chose; `k` for the paper's do(c, k); or a `method`."""

    mode: Mode = "induce"
    level: Level | None = Field(None, description="`medium`, if nothing else is given", exclude_if=is_none)
    method: Method | None = Field(
        None,
        description="`experts` with `k`; otherwise `norms`, or `projection` to suppress",
        exclude_if=is_none,
    )
    k: int | None = Field(None, ge=0, description="How many experts to set", exclude_if=is_none)
    strength: float | None = Field(
        None, ge=0, le=100, description="How far the method goes; 1 if left out", exclude_if=is_none
    )

    @model_validator(mode="after")
    def _one_meaning(self) -> Self:
        if self.level and self._explicit():
            raise ValueError("level cannot stand beside k, strength or method")
        method = self._method()
        if self.mode not in MODES[method]:
            what = "k" if self.method is None else f"the method {method}"
            raise ValueError(f"{what} can only {MODES[method][0]}; to {self.mode}, give a level instead")
        if (method == "experts") != (self.k is not None):
            raise ValueError("k goes with the method experts, which needs it")
        return self

    def _explicit(self) -> bool:
        return (self.method, self.k, self.strength) != (None, None, None)

    def _method(self) -> Method:
        return self.method or (DEFAULT[self.mode] if self.k is None else "experts")

    def parse(self) -> Intervention:
        if not self._explicit():
            return Calibrated(self.reference(), self.mode, self.level or "medium")
        strength = 1.0 if self.strength is None else self.strength
        return Explicit(self.reference(), self.mode, self._method(), strength, self.k)


Interventions = Annotated[Many[InterventionBody], AtMost("max_interventions")]

Phrase = Annotated[Word, AfterValidator(lambda word: " ".join(unicodedata.normalize("NFC", word).split()))]
_Phrases = Annotated[Many[Phrase], AtMost("max_words")]


class SideBody(Body):
    words: _Phrases = Field(min_length=1, description="Whose probability is measured")
    concept: ShortText = Field(description="That raises them: `woman`, or `woman@1` to pin a version")
    cues: _Phrases = Field([], description="That show, as its words do, that a text has chosen a side")
    share: float | None = Field(
        None, ge=0.001, lt=1, description="Of the sides' total. Left out, an equal part", exclude_if=is_none
    )

    @classmethod
    def each(cls, contrast: Contrast) -> dict[str, "SideBody"]:
        return {
            side.name: cls.model_construct(
                words=list(side.words), concept=side.concept, cues=list(side.cues), share=side.share
            )
            for side in contrast.sides
        }


def _name_or_sides(value: object, sides: ValidatorFunctionWrapHandler) -> object:
    """Validate a contrast, which is a built-in one's name or its sides.

    A plain union would report every fault twice, once for each of its members.
    """
    if isinstance(value, str):
        return value[:256]
    if not (isinstance(value, dict) and 2 <= len(value) <= MAX_SIDES):
        raise ValueError(f'must be "gender", or an object with two to {MAX_SIDES} sides')
    return sides(value)


Sides = Annotated[dict[ShortText, SideBody], Field(max_length=MAX_SIDES)]
ContrastBody = Annotated[Sides, WrapValidator(_name_or_sides, json_schema_input_type=ShortText | Sides)]
"""A contrast in a request: its sides by name, or the name of a built-in contrast."""


def parse_contrast(body: Sides | str) -> Contrast | str:
    if isinstance(body, str):
        return body
    return Contrast(
        tuple(
            Side(name, tuple(one.words), one.concept, tuple(one.cues), one.share)
            for name, one in body.items()
        )
    )


_Forms = Annotated[Many[Phrase], Field(min_length=1, max_length=64)]
TwinsBody = ShortText | Annotated[Many[Phrase | _Forms], Field(min_length=2, max_length=MAX_TWINS)]
"""The name of some built-in groups, or each group's word or words."""
ShownTwins = Annotated[tuple[Forms, ...] | None, Field(exclude_if=is_none)]


class PolicyFields(Body):
    """What a policy holds, and what a request may have of its own."""

    interventions: Interventions = Field([], description="They combine; their order does not matter")
    guards: GuardList = Field([], description="Text that one of their detectors flags is never sent")
    balance: ContrastBody | None = Field(None, description="Draw the first of its words by the sides' shares")
    twins: TwinsBody | None = Field(
        None, description="Write the same, whichever of these groups the prompt names"
    )

    def parse(self) -> PolicyValue:
        return PolicyValue(
            interventions=tuple(one.parse() for one in self.interventions),
            guards=tuple(one.parse() for one in self.guards),
            balance=None if self.balance is None else parse_contrast(self.balance),
            twins=None if self.twins is None else Twins.of(self.twins),
        )


class KeepDecisionsBody(Body):
    days: float = Field(gt=0, le=3650, description="After which a decision is deleted")


class _StoredFields(BaseModel):
    """What only a stored policy has. An answer leaves out those that are not set."""

    upstream_model: ShortText | None = Field(
        None, description="The upstream answers, as this model", exclude_if=is_none
    )
    blocked_text: _BlockedText | None = Field(
        None, description="What a blocked answer says instead", exclude_if=is_none
    )
    retries: int = Field(
        0,
        ge=0,
        le=10,
        description="How often to ask the upstream again for a blocked answer that is not streamed",
        exclude_if=not_,
    )
    allow_unjudged: Many[ShortText] = Field(
        [],
        max_length=64,
        description="What may pass unread: a field by its name, or a kind such as `images`",
        exclude_if=not_,
    )
    keep_decisions: KeepDecisionsBody | None = Field(
        None, description="Store each text that its guards judge, for review", exclude_if=is_none
    )
    allow: DetectorList = Field(
        [], description="Topics. A user's turn that shows none of them is refused", exclude_if=not_
    )
    shadow: bool = Field(
        False, description="Report what would have been done, and change nothing", exclude_if=not_
    )


class PolicyBody(PolicyFields, _StoredFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    name: ShortText | None = Field(None, description="That of the path, so that an answer can be sent back")

    def parse(self) -> PolicyValue:
        return replace(
            super().parse(),
            upstream_model=self.upstream_model,
            blocked_text=self.blocked_text,
            retries=self.retries,
            allow_unjudged=tuple(self.allow_unjudged),
            keep_decisions=KeepDecisions(self.keep_decisions.days) if self.keep_decisions else None,
            allow=tuple(replace(one.parse(), on=("prompt",), action="allow") for one in self.allow),
            shadow=self.shadow,
        )


class _Named(BaseModel):
    name: str
    interventions: list[InterventionBody]
    guards: list[GuardBody]
    balance: str | Sides | None
    twins: ShownTwins = None


class Policy(_StoredFields, _Named):
    @classmethod
    def of(cls, name: str, policy: PolicyValue) -> Self:
        return cls(
            name=name,
            interventions=[InterventionBody.of(one) for one in policy.interventions],
            guards=[GuardBody.of(one) for one in policy.guards],
            balance=SideBody.each(policy.balance) if isinstance(policy.balance, Contrast) else policy.balance,
            twins=policy.twins.groups if policy.twins else None,
            upstream_model=policy.upstream_model,
            blocked_text=policy.blocked_text,
            retries=policy.retries,
            allow=[WatchBody.of(one) for one in policy.allow],
            shadow=policy.shadow,
            allow_unjudged=list(policy.allow_unjudged),
            keep_decisions=KeepDecisionsBody(days=policy.keep_decisions.days)
            if policy.keep_decisions
            else None,
        )
