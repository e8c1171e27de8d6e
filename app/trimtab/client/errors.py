"""What the client raises."""

from collections.abc import Mapping
from typing import Any

from trimtab.client.answers import Concept
from trimtab.client.audits import AnyAudit
from trimtab.client.moderation import Scan


class ClientError(Exception):
    """The base of `Unreachable`, `Refused` and `JobFailed`."""


class Unreachable(ClientError):
    """No Trimtab server answered, or its answer broke off."""


class Refused(ClientError):
    """The server answered with an error. `problem` has all its fields, such as `field` and `found`."""

    def __init__(self, problem: Mapping[str, Any], retry_after: float | None = None) -> None:
        super().__init__(problem, retry_after)
        self.problem = problem
        self.status: int = problem["status"]
        self.code: str = problem["code"]
        self.detail: str = problem["detail"]
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.detail


class JobFailed(ClientError):
    """An upload, an audit or a scan was accepted, and then failed."""

    def __init__(self, job: Concept | AnyAudit | Scan) -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        return f"The job failed. {self.job.error}"
