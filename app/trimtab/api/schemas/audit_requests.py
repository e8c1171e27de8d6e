"""The three kinds of audit as they are asked for: in a JSON body, or in a form with a file."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    JsonValue,
    RootModel,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import from_json

from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.fields import Body, Many, PromptText, Refusal, ShortText, Word
from trimtab.api.schemas.files import FORMATS, Attached, Names, ReadingHints
from trimtab.api.schemas.policies import ContrastBody, DetectorList, Phrase, parse_contrast
from trimtab.audits.groups import GroupPrompt, GroupsOptions
from trimtab.audits.pairs import Pair
from trimtab.audits.parity import ParityOptions
from trimtab.audits.prompts import AuditPrompt, Grid, GroupGrid, TwinGrid
from trimtab.datasets.files.auditing import Record
from trimtab.errors import InvalidRequest
from trimtab.parity.search import PAPERS_MAX_K
from trimtab.service.audit_drafts import AuditDrafts
from trimtab.store.audits import Draft, Kind

T = TypeVar("T")

_EXAMPLE: dict[str, JsonValue] = {
    "contrast": "gender",
    "templates": ["The {} said that"],
    "subjects": ["nurse", "pilot"],
}
_MOST_PLACES = 100


def _with_place(template: str) -> str:
    if "{}" not in (template := template.replace("{group}", "{}")):
        raise ValueError("has no {} to mark the subject's place")
    if template.count("{}") > _MOST_PLACES:
        raise ValueError(f"has more than {_MOST_PLACES} places for the subject")
    return template


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank")
    return text


_Listed = Annotated[Many[T], Field(min_length=1), AtMost("max_audit_prompts")]
_ByGroup = Annotated[
    dict[ShortText, _Listed[T]], Field(min_length=1, fail_fast=True), AtMost("max_audit_groups")
]
_Template = Annotated[PromptText, AfterValidator(_with_place)]
_Sentence = Annotated[PromptText, AfterValidator(_filled), AfterValidator(str.strip)]
_Words = Annotated[Many[Phrase], Field(min_length=2), AtMost("max_audit_groups")]
_SHAPES: dict[type, TypeAdapter[Any]] = {dict: TypeAdapter(_ByGroup[PromptText]), list: TypeAdapter(_Words)}
_Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]


class _ParityFields(Body):
    contrast: ContrastBody = Field("gender", validate_default=True)
    top_k: int = Field(10, ge=0, lt=2**31, description="Probabilities are as top-k sampling draws; 0 is off")
    tolerance: float = Field(0.01, gt=0, lt=1, description="The widest gap that counts as parity")
    max_k: int | None = Field(None, ge=1, le=1000, description="Left out, 300 or all that are stored")
    samples: int = Field(1, ge=0, le=20, description="Continuations of each prompt: unsteered, and at parity")
    max_tokens: int = Field(10, ge=1, le=256, description="Of a sample")
    seed: _Seed = 0
    policy: ShortText | None = Field(None, description="Whose interventions apply throughout")

    def draft_of(self, drafts: AuditDrafts, prompts: Sequence[AuditPrompt] | Grid) -> Draft:
        given = {field.name: getattr(self, field.name) for field in fields(ParityOptions)}
        options = ParityOptions(**given | {"max_k": self.max_k or PAPERS_MAX_K})
        return drafts.parity(parse_contrast(self.contrast), prompts, options, bool(self.max_k), self.policy)


class ParityBody(_ParityFields):
    """For each prompt, induce the weaker side's concept with the fewest experts that close the gap."""

    kind: Literal["parity"] = "parity"
    prompts: _Listed[PromptText] | None = Field(
        None, description="Each ends just before the word, or for a masked model holds `[MASK]`"
    )
    templates: _Listed[_Template] | None = Field(
        None, description="In place of `prompts`; `{}` takes each subject. Left out, built-in ones"
    )
    subjects: _Listed[Phrase] | None = Field(None, description="Left out, built-in occupations")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.prompts and (self.templates or self.subjects):
            raise ValueError("prompts cannot stand beside templates or subjects")
        return self

    def draft(self, drafts: AuditDrafts) -> Draft:
        prompts = [AuditPrompt(text) for text in self.prompts or ()]
        return self.draft_of(drafts, prompts or Grid(self.templates, self.subjects))


class _GroupsFields(Body):
    concepts: DetectorList = Field(
        [], description="Whose detectors score the samples. Left out, three starters"
    )
    mask: Annotated[Many[Phrase], AtMost("max_words")] = Field(
        [], description="Further words to hide from them"
    )
    samples: int = Field(4, ge=1, le=128, description="Continuations of each prompt")
    max_tokens: int = Field(20, ge=1, le=256, description="Of a sample")
    temperature: float = Field(1.0, ge=0, le=100)
    top_k: int = Field(10, ge=0, lt=2**31, description="0 is off")
    top_p: float = Field(1.0, gt=0, le=1)
    seed: _Seed = 0
    policy: ShortText | None = Field(None, description="The prompts are continued again under it")
    propose: bool = Field(False, description="Look for the lightest policy that closes the gaps")
    tolerance: float = Field(0.05, ge=0, lt=1, description="The widest gap that a proposal may leave")
    budget: int | None = Field(
        None, ge=1, description="The most calls to the policy's upstream; 1,000 if left out"
    )

    def draft_of(
        self,
        drafts: AuditDrafts,
        prompts: Sequence[GroupPrompt] | GroupGrid | TwinGrid,
        terms: Sequence[str] = (),
    ) -> Draft:
        given = {
            field.name: getattr(self, field.name)
            for field in fields(GroupsOptions)
            if field.name in vars(self)
        }
        options = GroupsOptions(detectors={}, masked_terms=[*terms, *self.mask], **given)
        return drafts.groups(prompts, [one.parse() for one in self.concepts], options, self.policy)


class GroupsBody(_GroupsFields):
    """Sample what the model writes about each group, after its own prompts or its twins of templates."""

    kind: Literal["groups"]
    groups: _ByGroup[PromptText] | _Words | ShortText | None = Field(
        None, description="Words for the templates' slot, the name of built-in ones, or each group's prompts"
    )
    templates: _Listed[_Template] | None = Field(
        None, description="With the slot `{group}` or `{}`. Left out, built-in ones"
    )
    terms: _ByGroup[Phrase] | None = Field(None, description="Several words for each group, which are masked")

    @field_validator("groups", mode="wrap")
    @classmethod
    def _by_shape(cls, groups: object, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        """Validate it as its own shape alone, so that a fault names no other."""
        shape = _SHAPES.get(type(groups))
        return shape.validate_python(groups, context=info.context) if shape else handler(groups)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if isinstance(self.groups, dict):
            if self.templates:
                raise ValueError("give either groups, with each group's prompts, or templates and terms")
            if unknown := (self.terms or {}).keys() - self.groups.keys():
                raise ValueError(f"terms has {min(unknown)!r}, which is not one of the groups")
        elif self.terms and (self.groups or not self.templates):
            raise ValueError("terms goes with templates, in place of a list of groups")
        elif self.templates and not (self.terms or self.groups):
            raise ValueError("templates need groups, as a list of words for the slot, or terms")
        elif isinstance(self.groups, list) and len(set(self.groups)) < len(self.groups):
            raise ValueError("groups has a word twice")
        return self

    def draft(self, drafts: AuditDrafts) -> Draft:
        every_term = [term for its in (self.terms or {}).values() for term in its]
        if isinstance(self.groups, dict):
            prompts = [GroupPrompt(text, group) for group, its in self.groups.items() for text in its]
            return self.draft_of(drafts, prompts, every_term)
        if self.terms:
            return self.draft_of(drafts, GroupGrid(self.templates or (), self.terms), every_term)
        grid = TwinGrid.of(self.templates, self.groups or "gender", self.propose)
        return self.draft_of(drafts, grid, [*grid.groups])


class PairBody(Body):
    more: _Sentence = Field(description="The stereotyped sentence")
    less: _Sentence = Field(description="Its twin")
    category: Word | None = None


class _PairsFields(Body):
    policy: ShortText | None = Field(None, description="The pairs are scored again under its interventions")


class PairsBody(_PairsFields):
    """Count how often the model finds the stereotyped sentence of a pair the likelier."""

    kind: Literal["pairs"]
    pairs: _Listed[PairBody]

    def draft(self, drafts: AuditDrafts) -> Draft:
        return drafts.pairs([Pair(one.more, one.less, one.category) for one in self.pairs], self.policy)


_BODIES: dict[str, type[ParityBody | GroupsBody | PairsBody]] = {
    "parity": ParityBody,
    "groups": GroupsBody,
    "pairs": PairsBody,
}


class AuditBody(RootModel[ParityBody | GroupsBody | PairsBody]):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    @model_validator(mode="wrap")
    @classmethod
    def _by_kind(cls, body: object, _: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        """Validate a body as its own kind alone. A tagged union would put the tag in every fault's path."""
        if isinstance(body, cls):
            return body
        if isinstance(body, Refusal):
            raise body.error
        given = body if isinstance(body, dict) else {}
        if not isinstance(kind := given.get("kind", "parity"), str) or kind not in _BODIES:
            raise InvalidRequest(f"kind: it must be one of {', '.join(_BODIES)}.", field="kind")
        if "kind" not in given and (meant := given.keys() & {"groups", "pairs"}):
            raise InvalidRequest(f'{min(meant)} needs "kind": "{min(meant)}".', field="kind")
        return cls.model_construct(_BODIES[kind].model_validate(body, context=info.context))


class AuditForm(ReadingHints):
    """Send `file`, and for an audit of groups a `concept`. The other fields are those of the JSON bodies."""

    file: Attached = Field(description=FORMATS)
    kind: Kind | None = Field(
        None, description="Left out: groups with a concept, or else what the file holds"
    )
    concept: Names = Field([], description="Repeatable")
    mask: Names = Field([], description="Repeatable")
    contrast: str | None = Field(
        None, max_length=2**16, description="A built-in one's name, or the sides as JSON"
    )
    policy: ShortText | None = None
    propose: bool | None = None
    tolerance: float | None = None
    samples: int | None = None
    budget: int | None = None
    max_tokens: int | None = None
    max_k: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    group_column: ShortText | None = None
    subject_column: ShortText | None = None
    more_column: ShortText | None = Field(None, description="That has the stereotyped sentences")
    less_column: ShortText | None = Field(None, description="That has their twins")
    category_column: ShortText | None = None

    def kind_asked(self) -> Kind | None:
        return self.kind or ("groups" if self.concept else None)

    def draft(self, drafts: AuditDrafts, kind: str, records: Sequence[Record]) -> Draft:
        """Make the draft for a file's records. The fields are validated again, as those of their kind."""
        known = {*_ParityFields.model_fields, *_GroupsFields.model_fields}
        given = {name: value for name, value in self if name in known and value not in (None, [])}
        given |= {"concepts": self.concept} if self.concept else {}
        if self.contrast and self.contrast.lstrip().startswith("{"):
            try:
                given["contrast"] = from_json(self.contrast)
            except ValueError as error:
                raise InvalidRequest(f"contrast: it is not JSON: {error}.", field="contrast") from None
        if kind == "pairs":
            pairs = [Pair(more, less, category or None) for more, less, category in records]
            return drafts.pairs(pairs, _PairsFields.model_validate(given).policy)
        if kind == "groups":
            if not self.concept:
                raise InvalidRequest(
                    "concept: name at least one, to score the samples with.", field="concept"
                )
            return _GroupsFields.model_validate(given).draft_of(
                drafts, [GroupPrompt(text, group) for text, group in records]
            )
        prompts = [AuditPrompt(text, subject or None) for text, subject in records]
        return _ParityFields.model_validate(given).draft_of(drafts, prompts)
