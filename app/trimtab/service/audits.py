"""Start audits."""

from dataclasses import dataclass

from trimtab.datasets.files.report import Report
from trimtab.errors import AuditFailed, AuditNotFound, AuditNotReady
from trimtab.service.audit_drafts import AuditDrafts
from trimtab.service.runs import Runs
from trimtab.store.audits import Audit, AuditStore, Draft


@dataclass(frozen=True)
class Audits(Runs[Audit]):
    """The operations behind `/audits`."""

    not_found, not_ready, failed = AuditNotFound, AuditNotReady, AuditFailed

    store: AuditStore
    drafts: AuditDrafts

    def resume(self, audit_id: str) -> None:
        """Run a failed audit again. One of an upstream keeps the answers that it has."""
        self.store.resume(self._find(audit_id).id, self.max_queued_jobs)
        self.wake_worker()

    def start(self, draft: Draft, report: Report | None = None) -> str:
        """Queue an audit, and return its id. `report` says how its file was read."""
        audit_id = self.store.add(draft, self.max_queued_jobs, report)
        self.wake_worker()
        return audit_id
