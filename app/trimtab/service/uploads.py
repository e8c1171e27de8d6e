"""Make versions: from an upload, from a batch, from the starters, or from those that other models have."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trimtab.concepts.detector import DetectorLearner
from trimtab.concepts.starters import GUARDED, MODERATION, STARTERS, STEERING, starter_sentences
from trimtab.datasets.dataset import Dataset, DatasetBuilder
from trimtab.datasets.files.reading import Contents
from trimtab.detection.comparison import not_activated
from trimtab.detection.screen import GuardSpec
from trimtab.detection.thresholds import DEFAULT_THRESHOLD
from trimtab.errors import InvalidRequest, LimitExceeded, VersionGone, check_limit
from trimtab.policy import Policy
from trimtab.references import Reference
from trimtab.service.concepts import Concepts
from trimtab.service.library import again_if_deleted, find
from trimtab.settings import Limits
from trimtab.store.carrying import Carrier
from trimtab.store.catalogue import Catalogue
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
    """Left out, it is the one that was asked for the base, if any was."""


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
    builder: DatasetBuilder
    learner: DetectorLearner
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
        if base := options.base and find(self.catalogue, options.base):
            if not (earlier := self.catalogue.labelled(base.id)):
                raise VersionGone
            steering = base.steering if steering is None else steering
            dataset = self.builder.build(positives, negatives or None, "correction", earlier, steering)
        else:
            dataset = self.builder.build(positives, negatives, steering=steering is not False)
        if activate == "if_better" and not base:  # it follows the version that it would replace
            base = self._active_version(name)
            activate = activate if base else True
        given = sum(source != "model" for *_, source in dataset.labelled)
        warnings = dataset.warnings + (self.replacing(name, given) if activate else [])
        if activate and not base and rate is None:
            warnings += self._losing_threshold(name)
        version = NewVersion(
            name,
            dataset,
            dataset.digest,
            warnings,
            activate,
            dataset.steering,
            str(base.reference) if base else None,
            base.false_positive_rate if base and rate is None else rate,
            base.threshold if base else None,  # in case the base is deleted before this is learned
        )
        return Draft(dataset, version)

    def foreseen(self, draft: Draft) -> list[str]:
        """Every warning that can be known before learning."""
        version = draft.version
        return [*version.warnings, *self.learner.foresee(draft.dataset.labelled, version.false_positive_rate)]

    def replacing(self, name: str, sentences: int) -> list[str]:
        """Warn if a version of so many sentences would replace an active one that has far more."""
        active = self._active_version(name)
        if not (active and sentences < _FAR_FEWER * active.taught):
            return []
        return [
            f"This version has {sentences} sentences, far fewer than the {active.taught} of "
            f"{active.reference}, which it replaces. To add to those, set base to {name}. To go back, set "
            f"active_version to {active.number}."
        ]

    def _active_version(self, name: str) -> Version | None:
        version = self.catalogue.find(name)
        return version if version and version.active else None

    def _losing_threshold(self, name: str) -> list[str]:
        active = self._active_version(name)
        if not active or active.threshold in (None, DEFAULT_THRESHOLD):
            return []
        return [
            f"A new version without a base begins at a threshold of {DEFAULT_THRESHOLD}, and "
            f"{active.reference} has {active.threshold}. To keep its false alarms, set false_positive_rate, "
            "or set activate to if_better."
        ]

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
        """Apply an upload's rate and its `if_better` to a version that has its detector already."""
        if upload.false_positive_rate not in (None, version.false_positive_rate) and version.thresholds:
            if version.active and not upload.activate:
                return [f"{version.reference} has these sentences and is active, so it keeps its threshold."]
            version = self.concepts.change(version.reference, rate=upload.false_positive_rate)
        if upload.activate != "if_better" or version.active or not upload.base:
            return []
        comparison = self.concepts.compare(version, Reference.parse(upload.base))
        if not (comparison and comparison.no_worse):
            warning = not_activated(upload.base, comparison)
            return [] if warning in version.quality_warnings else [warning]
        self.store.add([replace(upload, activate=True)], self.limits.max_queued_jobs)
        return []

    def add_starters(self) -> None:
        """Queue each starter whose name has never been used, and add the policy that guards with them."""
        builder = replace(self.builder, max_sentences=sys.maxsize)
        new = [name for name in STARTERS if not self.concepts.store.has_ever_had(name)]
        for name in new:
            dataset = builder.build(*starter_sentences(name), "starter", steering=name in STEERING)
            self.store.add([_active(name, dataset)], max_queued=None)
            self.wake_worker()
        if set(new) & set(GUARDED):
            guards = (GuardSpec(Reference(name, None), None) for name in GUARDED if self.catalogue.find(name))
            self.policies.add_starter(MODERATION, Policy(guards=tuple(guards)))

    def carry_over(self) -> None:
        """Queue, for these models, each concept that only other models have."""
        builder = replace(self.builder, max_sentences=sys.maxsize)
        for source_id, name in self.carrier.left_behind():
            sentences = self.catalogue.labelled(source_id)
            own = [(text, positive, source) for text, positive, source in sentences if source != "model"]
            try:
                dataset = builder.build((), None, base=own)  # it gets stand-ins of its own
            except (InvalidRequest, LimitExceeded) as error:
                log.warning("%s cannot be learned on these weights. %s", name, error)
                continue
            self.carrier.carry(source_id, _active(name, dataset))
            log.info("%s was made for other weights, and is queued for these", name)
            self.wake_worker()


def _active(name: str, dataset: Dataset) -> NewVersion:
    return NewVersion(name, dataset, dataset.digest, dataset.warnings, True, dataset.steering)
