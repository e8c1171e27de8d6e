"""Start, read and delete audits."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from trimtab.datasets.files.report import Report
from trimtab.errors import AuditFailed, AuditNotFound, AuditNotReady
from trimtab.service.audit_drafts import AuditDrafts
from trimtab.service.waiting import Waiting
from trimtab.store.audits import Audit, AuditRecord, AuditStore, Draft, Kind
from trimtab.store.records import Page, Paging

Result = TypeVar("Result")


@dataclass(frozen=True)
class Audits:
    """The operations behind `/audits`."""

    store: AuditStore
    drafts: AuditDrafts
    max_queued_jobs: int
    wake_worker: Callable[[], None]
    waiting: Waiting

    def start(self, draft: Draft, report: Report | None = None) -> str:
        """Queue an audit, and return its id. `report` says how its file was read."""
        audit_id = self.store.add(draft, self.max_queued_jobs, asdict(report) if report else None)
        self.wake_worker()
        return audit_id

    async def get(self, audit_id: str, wait: float) -> Audit:
        """Read an audit, after waiting up to `wait` seconds for its job to finish."""
        return await self.waiting.until_finished(lambda: self._find(audit_id), wait)

    def all(self, paging: Paging, kind: Kind | None) -> Page[Audit]:
        return self.store.newest(paging, kind)

    def ready(self, audit_id: str) -> Audit:
        """Read an audit that has its results, or say why it has none."""
        audit = self._find(audit_id)
        if audit.status == "failed":
            raise AuditFailed(f"The audit failed. {audit.error}")
        if audit.status != "ready":
            raise AuditNotReady(
                f"The audit is {audit.status}, {audit.progress:.0%} done. "
                f"GET /audits/{audit.id}?wait=600 answers when it is ready.",
                progress=audit.progress,
            )
        return audit

    def results(self, audit: AuditRecord[Any, Result], paging: Paging) -> Page[Result]:
        return self.store.results(audit, paging)

    def delete(self, audit_id: str) -> None:
        self.store.delete(self._find(audit_id).id)

    def _find(self, audit_id: str) -> Audit:
        if audit := self.store.find(audit_id):
            return audit
        raise AuditNotFound(f"There is no audit {audit_id!r}. GET /audits lists those there are.")
