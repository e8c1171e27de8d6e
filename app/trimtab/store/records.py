"""What the store gives back of versions and policies."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias, get_args

from pydantic import TypeAdapter

from trimtab.detection.measures.fairness import SENTENCES_ABOUT_GROUPS, fairness_warnings
from trimtab.detection.measures.thresholds import LEAST_RECALL, rate_warnings
from trimtab.policy import Policy
from trimtab.references import Reference
from trimtab.steering.levels import Calibration
from trimtab.store.models import NO_MODEL
from trimtab.store.summaries import Summary

Status: TypeAlias = Literal["queued", "running", "ready", "failed"]
Stage: TypeAlias = Literal["detector", "tuning", "experts", "levels"]
StageStatus: TypeAlias = Literal[Status, "skipped"]

_ROUGH = "This detector is rough and unmeasured: it has too few labels. "
_ANSWER = "Answer its questions, as `trimtab label` lets you."
_LOST_PILE = (
    "It has no estimate, since its labels are the hardest texts of a pile that it no longer has. Its other "
    "figures are for such texts. Add a pile to measure it on real traffic."
)
_ADD = "Add a pile of your own texts as unlabelled, and answer its questions."


@dataclass(frozen=True)
class FromJob:
    """What versions, audits and scans share: the state of their job, and the model that it is for."""

    status: Status
    progress: float
    error: str | None
    model: str
    fingerprint: str
    created_at: datetime

    @property
    def finished(self) -> bool:
        return self.status in ("ready", "failed")


@dataclass(frozen=True)
class Version(Summary, FromJob):
    """One version of a concept, with the state of its job and a summary of what has been learned."""

    id: int
    name: str
    number: int
    kind: str
    active: bool
    activation: int | None
    """The ticket with which it last became active, or None if it has never been active."""
    activate_when_ready: bool
    adjusted: int | None
    """The ticket with which its threshold was last set by hand, if it ever was."""
    reader: str
    reader_fingerprint: str
    has_detector: bool
    steering: bool
    """Whether experts and levels were asked for."""

    @property
    def reference(self) -> Reference:
        """This exact version, as in `football@2`."""
        return Reference(self.name, self.number)

    @property
    def all_warnings(self) -> list[str]:
        rate, point, negatives = self.false_positive_rate, self.point, (self.measured_on or (0, 0))[1]
        found = self.warnings + self.quality_warnings
        scored = zip(SENTENCES_ABOUT_GROUPS, self.about_groups, strict=False)
        found += fairness_warnings({text for text, score in scored if score >= (self.threshold or 0)})
        if point and point.recall < LEAST_RECALL:
            found.insert(
                len(self.warnings),
                f"At its threshold it catches only {point.recall:.0%} of its held-out positives.",
            )
        if self.lost_pile:
            found.append(_LOST_PILE)
        elif self.has_detector and (self.description or self.unlabelled) and not self.estimate:
            found.insert(0, _ROUGH + (_ANSWER if self.unlabelled else _ADD))
        if (teacher := self.teacher) and teacher.finished and teacher.unclear:
            found.append(f"The teacher gave no clear yes or no for {teacher.unclear} of its texts.")
        if teacher and teacher.error:
            found.append(f"The teacher was stopped after {teacher.calls} calls. {teacher.error}")
        if self.model_labelled:
            found.append(
                f"Its figures rest on {self.model_labelled} model-labelled texts, and are as right as those."
            )
        return found + (rate_warnings(rate, negatives) if rate is not None and self.has_detector else [])

    @property
    def taught(self) -> int:
        """How many sentences its detector learns from."""
        return self.detector_positives + self.detector_negatives

    @property
    def is_being_taught(self) -> bool:
        """Whether its teacher may yet add sentences."""
        return bool(self.teacher and not self.teacher.finished and not self.finished)

    @property
    def ranked(self) -> bool:
        """Whether its experts are stored. They can be used while the rest of its job runs."""
        return self.max_k is not None

    @property
    def learned(self) -> bool:
        """Whether its statistics and levels are stored too."""
        return self.calibration is not None

    @property
    def curves(self) -> Calibration:
        """The calibration of each mode whose levels can be used."""
        return self.calibration or self.early_curves or {}

    @property
    def steers(self) -> bool:
        """Whether it has, or will get, experts and levels."""
        return self.steering and self.fingerprint != NO_MODEL

    def has(self, stage: Stage) -> bool:
        """Whether a stage's results are stored, and so can be used."""
        tuned = self.has_detector and self.tuning != "asked"
        return {
            "detector": self.has_detector,
            "tuning": tuned,
            "experts": self.ranked,
            "levels": self.learned,
        }[stage]

    def reached(self, stage: Stage | None) -> bool:
        """Whether there is nothing to wait for: the stage is ready or skipped, or the job has finished."""
        return self.finished or (stage is not None and self.stages[stage] in ("ready", "skipped"))

    @property
    def counted_positives(self) -> int:
        """How many positives are ranked. Of a detector only, how many that learns from."""
        return self.positives if self.steers else self.detector_positives

    @property
    def counted_negatives(self) -> int:
        return self.negatives if self.steers else self.detector_negatives

    @property
    def stages(self) -> dict[Stage, StageStatus]:
        """The state of each stage. The first that is not done has the state of the job."""
        found: dict[Stage, StageStatus] = {}
        status: StageStatus = "queued" if self.status == "ready" else self.status
        levels = self.steers and self.calibration != {}
        wanted = {"detector": True, "tuning": bool(self.tuning), "experts": self.steers, "levels": levels}
        for stage in get_args(Stage):
            if not wanted[stage]:
                found[stage] = "skipped"
            elif self.has(stage):
                found[stage] = "ready"
            else:
                found[stage], status = status, "queued" if status == "running" else status
        return found


@dataclass(frozen=True)
class NamedPolicy:
    """A stored policy, with its name."""

    name: str
    policy: Policy
    created_at: datetime
    starter: bool
    """Whether it came with the server, and no user has written it since."""


POLICY = TypeAdapter(Policy)
