"""Start, read and delete scans. Whatever can be refused is refused before a job exists."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.isolation import read_scan
from trimtab.datasets.files.reading import File, FileReader
from trimtab.detection.detector import DetectorSpec
from trimtab.errors import ScanFailed, ScanNotFound, ScanNotReady
from trimtab.references import Reference
from trimtab.scans.rows import Layout, as_parts
from trimtab.service.policies import Policies
from trimtab.service.scorers import Scorers
from trimtab.service.waiting import Waiting
from trimtab.store.records import Page, Paging
from trimtab.store.scans import Scan, ScanStore, ScoredRow


@dataclass(frozen=True)
class Scans:
    """The operations behind `/scans`."""

    store: ScanStore
    files: FileReader
    scorers: Scorers
    policies: Policies
    max_queued_jobs: int
    wake_worker: Callable[[], None]
    waiting: Waiting

    def start(self, file: File, hints: Hints, concepts: Sequence[str], policy: str | None) -> str:
        """Queue a scan with some concepts, or else with a policy's guards, and return its id."""
        specs = self._specs(concepts, policy)
        members = self.scorers.resolve("concept", list(specs.values()))
        layout, contents = read_scan(self.files, file, hints, [version.name for version, _ in members])
        models, readers = self.store.models, {version.detects_with for version, _ in members}
        needs = models.reader_fingerprint if readers == {models.reader_fingerprint} else models.fingerprint
        applied = {key: detector for key, (_, detector) in zip(specs, members, strict=True)}
        scan_id = self.store.add(applied, policy, layout, as_parts(contents), needs, self.max_queued_jobs)
        self.wake_worker()
        return scan_id

    def preview(self, file: File, hints: Hints, concepts: Sequence[str], policy: str | None) -> Layout:
        """Read a file as `start` would, and store nothing."""
        members = self.scorers.resolve("concept", list(self._specs(concepts, policy).values()))
        return read_scan(self.files, file, hints, [version.name for version, _ in members])[0]

    async def get(self, scan_id: str, wait: float) -> Scan:
        """Read a scan, after waiting up to `wait` seconds for its job to finish."""
        return await self.waiting.until_finished(lambda: self._find(scan_id), wait)

    def all(self, paging: Paging) -> Page[Scan]:
        return self.store.newest(paging)

    def results(self, scan_id: str, paging: Paging) -> tuple[Scan, Iterator[list[ScoredRow]]]:
        scan = self._find(scan_id)
        if scan.status == "failed":
            raise ScanFailed(f"The scan failed. {scan.error}")
        if scan.status != "ready":
            raise ScanNotReady(
                f"The scan is {scan.status}, {scan.progress:.0%} done. "
                f"GET /scans/{scan.id}?wait=600 answers when it is ready.",
                progress=scan.progress,
            )
        return scan, self.store.scored(scan, paging)

    def delete(self, scan_id: str) -> None:
        self.store.delete(self._find(scan_id).id)

    def _specs(self, concepts: Sequence[str], policy: str | None) -> dict[str, DetectorSpec]:
        if policy:
            return {str(guard.concept): guard for guard in self.policies.for_detection(policy, None).guards}
        return {one: DetectorSpec(Reference.parse(one), None) for one in concepts}

    def _find(self, scan_id: str) -> Scan:
        if scan := self.store.find(scan_id):
            return scan
        raise ScanNotFound(f"There is no scan {scan_id!r}. GET /scans lists those there are.")
