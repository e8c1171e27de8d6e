"""How a request names a detector, and how the one that was applied is reported."""

from dataclasses import dataclass

from trimtab.references import Reference


@dataclass(frozen=True)
class DetectorSpec:
    """A detector as a request or a policy names it."""

    concept: Reference
    threshold: float | None
    """None for the version's own."""


@dataclass(frozen=True)
class AppliedDetector:
    """A detector as it was applied, with its exact version and threshold."""

    name: str
    version: int
    threshold: float

    @property
    def spec(self) -> DetectorSpec:
        """What names this very detector again."""
        return DetectorSpec(Reference(self.name, self.version), self.threshold)
