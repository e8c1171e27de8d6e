"""The requests that make versions: an upload as JSON or as a form, a batch, and an import."""

from collections import Counter
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    Tag,
    model_validator,
)

from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.fields import (
    Body,
    FalsePositiveRate,
    Many,
    Name,
    Prevalence,
    ShortText,
    Text,
    is_none,
)
from trimtab.api.schemas.files import FORMATS, Attached, FileHints, Form, Names, SideHints, contents
from trimtab.datasets.dataset import tidy
from trimtab.datasets.files.isolation import read_isolated
from trimtab.datasets.files.reading import Contents, FileReader
from trimtab.datasets.files.report import Report
from trimtab.detection.kinds.protocol import Recipe
from trimtab.detection.kinds.registry import KINDS
from trimtab.piles.teacher import Teacher
from trimtab.references import Reference
from trimtab.service.piles import FromDecisions, FromScan, Unlabelled
from trimtab.service.uploads import Draft, UploadOptions

_EXAMPLE: dict[str, Any] = {
    "name": "weather",
    "positives": [
        "Heavy rain and strong winds are expected tonight.",
        "The forecast promises sunshine for the weekend.",
        "A storm brought thunder and hail to the coast.",
        "It was a cold, foggy morning with a little snow.",
    ],
    "negatives": [
        "The shop on the corner sells old records.",
        "She finished the report before the meeting.",
        "A new law on housing was passed in the spring.",
        "It was a long film with a clever ending.",
    ],
    "unlabelled": ["Bring an umbrella tomorrow.", "The train was late again.", "Frost covered the fields."],
}
_EXAMPLES_SHOWN, _USUAL_BUDGET, _DESCRIPTION_CHARACTERS = 5, 200, 4000
_Sentences = Annotated[Many[Annotated[Text, AtMost("max_sentence_characters")]], AtMost("max_sentences")]


class TeacherWish(Body):
    """The upstream's model answers the questions. The pile's texts are sent to it."""

    model: ShortText = Field(min_length=1, description="As the upstream names it")
    budget: int = Field(_USUAL_BUDGET, ge=1, description="The most calls that are made, failed ones too")


class OfScan(Body):
    scan: ShortText = Field(description="The id of a finished one")


class OfPolicy(Body):
    policy: Name = Field(description="Whose kept decisions to take, newest first")


def _shape(value: object) -> str:
    return ("scan" if "scan" in value else "policy") if isinstance(value, dict) else "texts"


_Unlabelled = Annotated[
    Annotated[_Sentences, Tag("texts")] | Annotated[OfScan, Tag("scan")] | Annotated[OfPolicy, Tag("policy")],
    Discriminator(_shape),
]


class _Learning(Body):
    activate: bool | Literal["if_better"] = Field(
        True, description="Whether it becomes active when it is ready. `if_better`: only if it is no worse"
    )
    false_positive_rate: FalsePositiveRate | None = Field(
        None, description="For which to choose the threshold"
    )
    prevalence: Prevalence | None = Field(None, description="The share of real texts that show the concept")
    tune: bool | None = Field(
        None, description="Add the stage `tuning`, which takes minutes. Left out, it is as for `base`"
    )
    dry_run: bool = Field(False, description="Say what would be read, and store nothing")


class _Version(_Learning):
    name: Name
    base: ShortText | None = Field(None, description="A version to add these to; the new label wins")
    steering: bool | None = Field(
        None, description="False learns the detector alone. Left out, it is as for `base`, or else true"
    )
    description: Text | None = Field(
        None,
        max_length=_DESCRIPTION_CHARACTERS,
        description="The concept in words. It is enough for a rough detector",
    )

    def options(self) -> UploadOptions:
        base = Reference.parse(self.base) if self.base else None
        return UploadOptions(
            base,
            self.activate,
            self.steering,
            self.false_positive_rate,
            prevalence=self.prevalence,
            tune=self.tune,
            description=self.description,
        )


class Upload(_Version):
    """Sentences, or a kind's configuration under its name, such as `classifier`."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    positives: _Sentences = Field([], description="Sentences that show the concept")
    negatives: _Sentences | None = Field(None, description="Left out, ordinary text stands in for them")
    from_marks: bool = Field(False, description="Add the decisions that are marked for the concept of `base`")
    unlabelled: _Unlabelled | None = Field(None, description="A pile of real traffic, to ask questions about")
    teacher: TeacherWish | None = None
    _recipe: Recipe | None = PrivateAttr(None)

    def options(self) -> UploadOptions:
        pile: Unlabelled | None
        match self.unlabelled:
            case OfScan(scan=scan):
                pile = FromScan(scan)
            case OfPolicy(policy=policy):
                pile = FromDecisions(policy)
            case texts:
                pile = texts
        teacher = Teacher(self.teacher.model, self.teacher.budget) if self.teacher else None
        return replace(
            super().options(),
            from_marks=self.from_marks,
            recipe=self._recipe,
            unlabelled=pile,
            teacher=teacher,
        )

    @model_validator(mode="wrap")
    @classmethod
    def _a_kinds_name_gives_its_configuration(cls, body: Any, parse: ModelWrapValidatorHandler[Self]) -> Self:
        if not (kind := isinstance(body, dict) and next((name for name in KINDS if name in body), None)):
            return parse(body)
        upload = parse({name: value for name, value in body.items() if name != kind})
        upload._recipe = Recipe(kind, body[kind])
        return upload

    @model_validator(mode="after")
    def _marks_correct_a_version(self) -> Self:
        if self.from_marks and not self.base:
            self.base = self.name
        return self


class FileUpload(SideHints, FileHints, _Version):
    """Send `file`, or else `positives` and perhaps `negatives`. Of the rest, only what an error asks for."""

    model_config = ConfigDict(strict=False)

    file: Attached | None = Field(None, description=FORMATS)
    positives: Attached | None = Field(None, description="A file whose sentences all show the concept")
    negatives: Attached | None = Field(None, description="A file whose sentences all do not")
    unlabelled: Attached | None = Field(None, description="A file of real traffic, to ask questions about")
    teacher: ShortText | None = Field(
        None, description="A model of the upstream, which answers those questions"
    )
    budget: int = Field(_USUAL_BUDGET, ge=1, description="The most calls to the teacher")
    label_column: ShortText | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        apart = self.positives or self.negatives
        if (self.file and apart) or not (self.file or apart or self.unlabelled):
            raise ValueError("give either file, or positives and negatives")
        labels = self.label_column or self.hints().names_sides
        if (self.positive_column or self.negative_column) and self.file and (self.text_column or labels):
            raise ValueError("positive_column and negative_column cannot stand beside text_column or labels")
        return self

    def read(self, reader: FileReader) -> tuple[Contents, UploadOptions]:
        parts = {"file": self.file, "positives": self.positives, "negatives": self.negatives}
        files = {part: contents(one) for part, one in parts.items() if one}
        sent = (
            read_isolated(reader, files, self.hints(corrections=bool(self.base), concept=self.name))
            if files
            else Contents([], None)
        )
        options = replace(
            self.options(), teacher=Teacher(self.teacher, self.budget) if self.teacher else None
        )
        if self.unlabelled:
            pile = read_isolated(reader, {"unlabelled": contents(self.unlabelled)}, self.hints())
            sent = replace(sent, reports=[*sent.reports, *pile.reports])
            options = replace(options, unlabelled=pile.positives)
        return replace(sent, name=self.name), options


class BatchUpload(FileHints, _Learning):
    """A file with several columns of labels, or with several labels in one column."""

    model_config = ConfigDict(strict=False)

    file: Attached = Field(description=FORMATS)
    label_column: Names = Field([], description="Repeatable. `H=hate` names the column's concept")
    unnamed: Name | None = Field(
        None, description="With a number, it names labels that have no Latin letters"
    )
    prefix: Name | None = Field(None, description="Put before every name")
    policy: Name | None = Field(None, description="It is made or changed, to have a guard for each concept")
    steering: bool = Field(False, description="True learns experts and levels too")

    def options(self) -> UploadOptions:
        return UploadOptions(
            None,
            self.activate,
            self.steering,
            self.false_positive_rate,
            prevalence=self.prevalence,
            tune=self.tune,
        )


class ImportForm(Form):
    file: Attached = Field(description="From `GET /concepts/{name}/export`")
    name: Name | None = Field(None, description="Left out, the name in the file")
    activate: bool = Field(True, description="Whether the version becomes the active one")


class Examples(BaseModel):
    positives: list[str]
    negatives: list[str]


class DryRun(BaseModel):
    name: str
    dry_run: Literal[True] = True
    positives: int = Field(description="How many would be ranked")
    negatives: int = Field(description="The same; 0 if the model would write its own")
    unlabelled: int = Field(description="How many distinct texts its pile would have")
    examples: Examples = Field(description="The first that were sent, of each side")
    warnings: list[str]
    read: list[Report] | None = Field(None, description="Of each file", exclude_if=is_none)

    @classmethod
    def of(cls, sent: Contents, draft: Draft, warnings: list[str], has_model: bool) -> Self:
        dataset = draft.dataset
        ranked = dataset.steering and has_model
        used = Counter(one.positive for one in dataset if (one.used if ranked else one.source != "model"))
        positives, negatives = (
            [tidy(text) for text in (side or [])[:_EXAMPLES_SHOWN]]
            for side in (sent.positives, sent.negatives)
        )
        return cls(
            name=sent.name,
            unlabelled=draft.version.pile.size,
            positives=used[True],
            negatives=used[False],
            examples=Examples(positives=positives, negatives=negatives),
            warnings=warnings,
            read=list(sent.reports) or None,
        )
