"""Start scans. Whatever can be refused is refused before a job exists."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.isolation import read_scan
from trimtab.datasets.files.reading import File, FileReader
from trimtab.detection.specs import DetectorSpec
from trimtab.errors import ScanFailed, ScanNotFound, ScanNotReady
from trimtab.references import Reference
from trimtab.scans.rows import Layout, as_parts
from trimtab.service.policies import Policies
from trimtab.service.runs import Runs
from trimtab.service.scorers import Scorers
from trimtab.store.scans import Scan, ScanStore


@dataclass(frozen=True)
class Scans(Runs[Scan]):
    """The operations behind `/scans`."""

    not_found, not_ready, failed = ScanNotFound, ScanNotReady, ScanFailed

    store: ScanStore
    files: FileReader
    scorers: Scorers
    policies: Policies

    def start(self, file: File, hints: Hints, concepts: Sequence[str], policy: str | None) -> str:
        """Queue a scan with some concepts, or else with a policy's guards, and return its id."""
        specs = self._specs(concepts, policy)
        members = self.scorers.resolve("concept", list(specs.values()))
        layout, contents = read_scan(self.files, file, hints, [version.name for version, _ in members])
        applied = {key: detector for key, (_, detector) in zip(specs, members, strict=True)}
        scan_id = self.store.add(applied, policy, layout, as_parts(contents), self.max_queued_jobs)
        self.wake_worker()
        return scan_id

    def preview(self, file: File, hints: Hints, concepts: Sequence[str], policy: str | None) -> Layout:
        """Read a file as `start` would, and store nothing."""
        members = self.scorers.resolve("concept", list(self._specs(concepts, policy).values()))
        return read_scan(self.files, file, hints, [version.name for version, _ in members])[0]

    def _specs(self, concepts: Sequence[str], policy: str | None) -> dict[str, DetectorSpec]:
        if policy:
            return {str(guard.concept): guard for guard in self.policies.for_detection(policy, None)[1]}
        return {one: DetectorSpec(Reference.parse(one), None) for one in concepts}
