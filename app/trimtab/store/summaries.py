"""A version's summary: what is known of it that no query asks about, as one column of JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa
from pydantic import TypeAdapter

from trimtab.detection.measures.comparison import Comparison
from trimtab.detection.measures.estimates import Estimate, estimate, precision, restated
from trimtab.detection.measures.lineage import Setting
from trimtab.detection.measures.thresholds import FEWEST, ChosenPoint, OperatingPoint
from trimtab.piles.teacher import Teacher
from trimtab.steering.levels import Calibration
from trimtab.store.tables import versions

Tuning: TypeAlias = Literal["asked", "used", "unused"]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A field that is added here needs no migration, since earlier rows get its default."""

    base: str | None = None
    if_better: bool = False
    positives: int = 0
    """How many are in the sample for ranking, as are `negatives`."""
    negatives: int = 0
    model_written: int = 0
    model_labelled: int = 0
    description: str | None = None
    unlabelled: int = 0
    """How many distinct texts its pile has."""
    teacher: Teacher | None = None
    answers_to: int | None = None
    """If it only adds answers to its base, the number of the version that their run began with."""
    lost_pile: bool = False
    """Whether its labels were chosen from a pile that is gone, so that they are no sample of anything."""
    detector_positives: int = 0
    detector_negatives: int = 0
    held_out_auroc: float | None = None
    measured_on: tuple[int, int] | None = None
    """How many of the user's own positives and negatives its figures rest on."""
    surveyed: Estimate | None = None
    prevalence: float | None = None
    tuning: Tuning | None = None
    comparison: Comparison | None = None
    about_groups: list[float] = field(default_factory=list)
    """Its scores of the harmless sentences about groups of people."""
    threshold: float | None = None
    threshold_is_open: bool = False
    """Whether its `threshold` only stands in until its detector has chosen one."""
    threshold_is_own: bool = False
    """Whether nobody asked for its threshold, so that other sentences should get another."""
    thresholds: list[OperatingPoint] = field(default_factory=list)
    false_positive_rate: float | None = None
    """The rate that its threshold was asked to give."""
    operating_point: ChosenPoint | None = None
    max_k: int | None = None
    best_ap: float | None = None
    calibration: Calibration | None = None
    early_curves: Calibration | None = None
    """The part of its calibration that is known while its job works on the rest."""
    warnings: list[str] = field(default_factory=list)
    """Warnings about the upload, such as sentences that were repeated or cut."""
    quality_warnings: list[str] = field(default_factory=list)
    """Warnings about the quality of what was learned from it."""

    @property
    def point(self) -> OperatingPoint | None:
        """What its threshold does, if there are enough sentences to know it."""
        if not self.measured_on or min(self.measured_on) < FEWEST:
            return None
        return next((one for one in self.thresholds if one.threshold == self.threshold), None)

    @property
    def recall(self) -> float | None:
        return self.point.recall if self.point else None

    @property
    def estimate(self) -> Estimate | None:
        point, counts = self.point, self.measured_on
        if found := self.surveyed:
            found = restated(found, self.prevalence) if self.prevalence else found
        elif point and counts and not self.lost_pile:
            found = estimate(point, counts, self.prevalence)
        return found and replace(found, model_labelled=self.model_labelled)

    @property
    def points(self) -> list[dict[str, Any]]:
        """Its `thresholds`, each with its precision."""
        return list(map(self._with_precision, self.thresholds))

    @property
    def chosen(self) -> dict[str, Any] | None:
        return self._with_precision(self.operating_point) if self.operating_point else None

    @property
    def tuned(self) -> bool:
        return self.tuning == "used"

    def _with_precision(self, point: OperatingPoint) -> dict[str, Any]:
        share = self.prevalence or (self.surveyed.prevalence if self.surveyed else None)
        return vars(point) | {"precision": precision(point.recall, point.false_positive_rate, share)}


SUMMARY = TypeAdapter(Summary)


def summary_of(connection: sa.Connection, version_id: int) -> Summary:
    return SUMMARY.validate_python(
        connection.scalar(sa.select(versions.c.summary).filter_by(id=version_id)) or {}
    )


def amend(connection: sa.Connection, version_id: int, warn: Sequence[str] = (), **changes: Any) -> None:
    """Change some fields of a version's summary, and add any warnings of quality that it lacks."""
    summary = summary_of(connection, version_id)
    summary = replace(
        summary, quality_warnings=[*dict.fromkeys([*summary.quality_warnings, *warn])], **changes
    )
    connection.execute(
        sa.update(versions).filter_by(id=version_id).values(summary=SUMMARY.dump_python(summary))
    )


def threshold_fields(setting: Setting) -> dict[str, Any]:
    return {
        "threshold": setting.threshold,
        "threshold_is_open": False,
        "thresholds": setting.thresholds,
        "operating_point": setting.chosen,
        "held_out_auroc": setting.auroc,
        "measured_on": setting.counts,
        "surveyed": setting.surveyed,
    }
