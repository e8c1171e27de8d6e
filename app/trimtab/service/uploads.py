"""Make versions: from an upload, from a batch, from the starters, or from those that other models have."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trimtab.datasets.dataset import Dataset, DatasetBuilder, tidy
from trimtab.datasets.files.reading import Contents
from trimtab.decisions.decision import Mark
from trimtab.detection.kinds.learned.kind import Learned
from trimtab.detection.kinds.protocol import Recipe
from trimtab.detection.kinds.registry import Kinds
from trimtab.errors import (
    BaseUndecided,
    ConceptNotReady,
    InvalidRequest,
    LimitExceeded,
    VersionGone,
    check_limit,
)
from trimtab.piles.teacher import Teacher
from trimtab.references import Reference
from trimtab.sentences.labelled import Labelled
from trimtab.service.concepts import Concepts
from trimtab.service.library import again_if_deleted, find
from trimtab.service.piles import Piles, Unlabelled
from trimtab.settings import Limits
from trimtab.store.carrying import Carrier
from trimtab.store.catalogue import Catalogue
from trimtab.store.marks import MarkStore
from trimtab.store.paging import Paging
from trimtab.store.piles import Pile
from trimtab.store.policies import PolicyStore, with_guards
from trimtab.store.records import Version
from trimtab.store.uploads import Activate, NewVersion, UploadStore

log = logging.getLogger(__name__)
_FAR_FEWER = 0.5


@dataclass(frozen=True)
class UploadOptions:
    """What an upload asks for, beside its name and sentences."""

    base: Reference | None = None
    activate: Activate = True
    steering: bool | None = None
    """Left out, a version steers as its base does, or else wherever it can."""
    false_positive_rate: float | None = None
    """Left out, it is the one that was asked for the version that this one follows, if any was."""
    from_marks: bool = False
    recipe: Recipe | None = None
    """Left out, it is that of its base, or else the detector is learned."""
    prevalence: float | None = None
    """Left out, it is that of the version that this one follows."""
    tune: bool | None = None
    """Left out, it is as for its base."""
    description: str | None = None
    """Left out, it is that of its base."""
    unlabelled: Unlabelled | None = None
    """They join the pile of its base."""
    teacher: Teacher | None = None

    @property
    def begins_anew(self) -> bool:
        """Whether it brings more than sentences."""
        return (self.description, self.unlabelled, self.teacher) != (None, None, None)


@dataclass(frozen=True)
class Draft:
    """An upload that has been cleaned and checked, and not yet stored."""

    dataset: Dataset
    version: NewVersion


@dataclass(frozen=True)
class Uploads:
    """The operations behind `POST /concepts` and `/concepts/batch`, and what is queued at start."""

    concepts: Concepts
    catalogue: Catalogue
    store: UploadStore
    carrier: Carrier
    policies: PolicyStore
    marks: MarkStore
    builder: DatasetBuilder
    kinds: Kinds
    learned: Learned
    piles: Piles
    has_upstream: bool
    limits: Limits
    wake_worker: Callable[[], None]

    def drafts(self, sent: Sequence[Contents], options: UploadOptions) -> list[Draft]:
        together = replace(self, builder=replace(self.builder, known_cuts={}))
        return [together.draft(one.name, one.positives, one.negatives, options) for one in sent]

    @again_if_deleted
    def draft(
        self, name: str, positives: Sequence[str], negatives: Sequence[str] | None, options: UploadOptions
    ) -> Draft:
        """Clean and sample an upload's sentences, as corrections to its base if it has one."""
        activate, steering, rate = options.activate, options.steering, options.false_positive_rate
        if steering:
            self.concepts.check_has_model()
        base = self._base(options.base) if options.base else None
        if base and base.is_being_taught:
            if options.teacher:  # waiting would let a request that is sent twice spend its budget twice
                raise ConceptNotReady(
                    f"{base.reference} has a teacher at work already.", progress=base.progress
                )
            raise BaseUndecided(base.reference, "is still being labelled by its teacher")
        recipe = options.recipe or (self.catalogue.recipe(base.id) if base else Recipe())
        self.kinds[recipe.kind].validate(recipe.config)
        teaches = bool(positives or negatives or options.from_marks or options.begins_anew)
        if not self.kinds[recipe.kind].learns and (teaches or steering):
            raise InvalidRequest(
                f"The kind {recipe.kind} is exact, so it neither learns from sentences nor steers. "
                f"To change it, upload its {recipe.kind} again.",
                field=recipe.kind,
            )
        earlier = _described(self.catalogue.labelled(base.id) if base else [], options.description)
        pile = self.piles.pile(base if self.kinds[recipe.kind].learns else None, options.unlabelled)
        if pile.size and not (positives or any(positive for _, positive, _ in earlier)):
            raise InvalidRequest("unlabelled: give a description or positives too.", field="unlabelled")
        builder = replace(self.builder_for(recipe), ranks_all_corrections=not pile.size)
        if base:
            sent = [*positives, *(negatives or ())]
            marked = self._marked(base, earlier, sent) if options.from_marks else {}
            sides = [[text for text in marked if marked[text] is side] for side in (True, False)]
            new = [*positives, *sides[0]], [*(negatives or ()), *sides[1]] or None
            steering = base.steering if steering is None else steering
            dataset = builder.build(*new, "correction", earlier, steering)
        else:
            steering = recipe.kind == Recipe.kind if steering is None else steering
            negatives = negatives or None if earlier or pile.size else negatives
            dataset = builder.build(positives, negatives, base=earlier, steering=steering)
        follows = base.id if base and options.base == Reference(name, None) else None
        if activate == "if_better" and not base:  # it follows the version that it would replace
            base = self._active_version(name)
            activate = activate if base else True
        given = sum(source != "model" for *_, source in dataset.labelled)
        before = base or self.catalogue.latest(name)
        tune = bool(base and base.tuning and not pile.size) if options.tune is None else options.tune
        if tune and not given:
            raise InvalidRequest("tune: there are no sentences to tune on.", field="tune")
        # A base decides the threshold later, unless it is deleted by then.
        alike = before and (
            base or (not before.threshold_is_own and self.catalogue.recipe(before.id).kind == recipe.kind)
        )
        version = NewVersion(
            name,
            dataset,
            dataset.digest,
            dataset.warnings + (self.replacing(name, given) if activate else []),
            activate,
            dataset.steering,
            str(base.reference) if base else None,
            before.false_positive_rate if before and rate is None else rate,
            before.threshold if before and alike else None,
            follows,
            self._overruled(name, positives, negatives or ()),
            anew=bool(options.base) and not teaches,
            recipe=recipe,
            prevalence=options.prevalence or (before.prevalence if before else None),
            tune=tune,
            threshold_is_own=not (before and alike) or before.threshold_is_own,
        )
        return Draft(
            dataset, self._with_pile(version, pile, options, base if options.base else None, dataset)
        )

    def _with_pile(
        self, version: NewVersion, pile: Pile, options: UploadOptions, base: Version | None, dataset: Dataset
    ) -> NewVersion:
        if options.teacher:
            self._check_teacher(options.teacher, pile, dataset.labelled)
        if not pile.size:
            lost = bool(base and (base.surveyed or base.lost_pile))
            return replace(version, lost_pile=True, threshold_is_own=False) if lost else version
        if version.tune:
            raise InvalidRequest("tune: a concept with a pile cannot be tuned.", field="tune")
        teacher = options.teacher and options.teacher.after(base.teacher if base else None)
        version = replace(version, pile=pile, teacher=teacher)
        if base and base.name == version.name and version.activate and not options.begins_anew:
            return replace(version, answers_to=base.answers_to or base.number)
        return version

    def _check_teacher(self, teacher: Teacher, pile: Pile, sentences: Sequence[Labelled]) -> None:
        check_limit("teacher.budget", teacher.budget, self.limits.max_teacher_calls)
        if not self.has_upstream:
            raise InvalidRequest(
                "teacher: this server has no upstream. Set TRIMTAB_UPSTREAM_URL.", field="teacher"
            )
        if not (pile.size and any(source == "description" for *_, source in sentences)):
            raise InvalidRequest("teacher: it needs a description, and unlabelled texts.", field="teacher")

    def builder_for(self, recipe: Recipe) -> DatasetBuilder:
        """Only the kind `learned` needs sentences."""
        return replace(self.builder, may_be_empty=recipe.kind != Recipe.kind)

    def _base(self, reference: Reference) -> Version:
        """A bare name means the version that is about to be active, so that no correction is left behind."""
        if reference.number is not None or not (latest := self.catalogue.latest(reference.name)):
            return find(self.catalogue, reference)
        if latest.if_better and latest.activation is None and not latest.has("tuning"):
            raise BaseUndecided(
                latest.reference, "becomes active only if it is no worse, and that is not known yet"
            )
        return latest

    def _marked(self, base: Version, earlier: Sequence[Labelled], sent: Sequence[str]) -> dict[str, bool]:
        """Each text's latest mark, unless this upload or its base has labelled the text since."""
        concept = base.name
        if not (marks := self.marks.newest(concept, Paging()).items):
            raise InvalidRequest(
                f"from_marks: no decision has a mark for {concept}. "
                f"PUT /decisions/{{id}}/marks/{concept} makes one.",
                field="from_marks",
            )
        latest = {tidy(mark.text): mark for mark in reversed(marks)}
        overruled = {
            text for text, one in latest.items() if one.overruled and one.marked_at < base.created_at
        }
        newer = overruled.intersection(text for text, *_ in earlier).union(map(tidy, sent))
        return {text: mark.positive for text, mark in latest.items() if text not in newer}

    def _overruled(self, concept: str, positives: Sequence[str], negatives: Sequence[str]) -> list[Mark]:
        if not (marks := [one for one in self.marks.newest(concept, Paging()).items if not one.overruled]):
            return []
        against = {False: set(map(tidy, positives)), True: set(map(tidy, negatives))}
        return [mark for mark in marks if tidy(mark.text) in against[mark.positive]]

    def foreseen(self, draft: Draft) -> list[str]:
        """Every warning that can be known before learning."""
        version = draft.version
        labelled, rate = draft.dataset.labelled, version.false_positive_rate
        plain = version.recipe.kind == Recipe.kind and not version.pile.size
        of_sentences = self.learned.foresee(labelled, rate) if plain else []
        return [*version.warnings, *of_sentences]

    def replacing(self, name: str, sentences: int) -> list[str]:
        """Warn if a version of so many sentences would replace an active one that has far more."""
        active = self._active_version(name)
        if not (active and 0 < sentences < _FAR_FEWER * active.taught):
            return []
        return [
            f"This version has {sentences} sentences, far fewer than the {active.taught} of "
            f"{active.reference}, which it replaces. To add to those, set base to {name}. To go back, set "
            f"active_version to {active.number}."
        ]

    def _active_version(self, name: str) -> Version | None:
        version = self.catalogue.find(name)
        return version if version and version.active else None

    def check_batch(self, drafts: Sequence[Draft], policy: str | None) -> None:
        names = [draft.version.name for draft in drafts]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InvalidRequest(f"Two concepts would be named {twice[0]}. Name one of them, as in H=hate.")
        if policy and not all(draft.version.activate for draft in drafts):
            raise InvalidRequest("policy: its guards follow active versions, so activate cannot be false.")
        if policy == self.store.models.model:
            raise InvalidRequest(f"{policy} is the name of the served model. Give the policy another.")
        if policy:
            guards = with_guards(self.policies.find(policy), names).guards
            check_limit("Guards in the policy", len(guards), self.limits.max_detectors)

    def upload(self, drafts: Sequence[Draft], policy: str | None = None) -> list[tuple[Reference, list[str]]]:
        """Store new versions and queue their job, or find the versions that already have their sentences.

        Give each with its upload's warnings.
        """
        uploads = [draft.version for draft in drafts]
        stored = self.store.add(uploads, self.limits.max_queued_jobs, policy)
        self.wake_worker()
        found = []
        for upload, (number, was_learned) in zip(uploads, stored, strict=True):
            reference = Reference(upload.name, number)
            more = self._ask_again(upload, find(self.catalogue, reference)) if was_learned else []
            found.append((reference, [*upload.warnings, *more]))
        return found

    def _ask_again(self, upload: NewVersion, version: Version) -> list[str]:
        """Apply an upload's threshold or rate, and its `if_better`, to a version that has its detector."""
        if upload.false_positive_rate not in (None, version.false_positive_rate) and version.thresholds:
            if version.active and not upload.activate:
                return [f"{version.reference} has these sentences and is active, so it keeps its threshold."]
            version = self.concepts.change(version.reference, rate=upload.false_positive_rate)
        inherits = upload.activate and not upload.base and upload.false_positive_rate is None
        if inherits and upload.threshold not in (None, version.threshold):
            version = self.concepts.change(version.reference, threshold=upload.threshold)
        if not upload.activate:
            return []
        if version.has("tuning") and (
            warning := self.concepts.objection(version, upload.base, upload.activate == "if_better")
        ):
            return [] if warning in version.quality_warnings else [warning]
        self.store.add([replace(upload, judged=True)], self.limits.max_queued_jobs)
        return []

    def carry_over(self) -> None:
        """Queue, for these models, each concept whose latest teaching only other models have."""
        for source_id, name, steering in self.carrier.left_behind():
            try:
                recipe = self.catalogue.recipe(source_id)
                own = [one for one in self.catalogue.labelled(source_id) if one[2] != "model"]
                builder = replace(
                    self.builder_for(recipe), max_sentences=sys.maxsize, ranks_all_corrections=False
                )
                dataset = builder.build((), None, base=own, steering=steering)  # it gets stand-ins of its own
            except (InvalidRequest, LimitExceeded, VersionGone) as error:
                log.warning("%s cannot be learned on these weights. %s", name, error)
                continue
            self.carrier.carry(source_id, replace(_active(name, dataset), recipe=recipe))
            log.info("%s was made for other weights, and is queued for these", name)
            self.wake_worker()


def _active(name: str, dataset: Dataset) -> NewVersion:
    return NewVersion(name, dataset, dataset.digest, dataset.warnings, True, dataset.steering)


def _described(sentences: list[Labelled], description: str | None) -> list[Labelled]:
    """A description is kept, and learned from, as one more positive."""
    if description is None:
        return sentences
    if not (text := tidy(description)):
        raise InvalidRequest("description is blank.", field="description")
    return [
        *(one for one in sentences if one[2] != "description" and one[0] != text),
        (text, True, "description"),
    ]
