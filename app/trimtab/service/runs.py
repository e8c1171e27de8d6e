"""Read, wait for and delete runs, which are scans and audits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic

from trimtab.errors import TrimtabError
from trimtab.service.waiting import Waiting
from trimtab.store.runs import R, RunStore


@dataclass(frozen=True)
class Runs(Generic[R]):
    """What `/scans` and `/audits` share."""

    not_found: ClassVar[type[TrimtabError]]
    not_ready: ClassVar[type[TrimtabError]]
    failed: ClassVar[type[TrimtabError]]

    store: RunStore[R]
    max_queued_jobs: int
    wake_worker: Callable[[], None]
    waiting: Waiting

    async def get(self, run_id: str, wait: float) -> R:
        """Read a run, after waiting up to `wait` seconds for its job to finish."""
        return await self.waiting.until_finished(lambda: self._find(run_id), wait)

    def ready(self, run_id: str) -> R:
        """Read a run that has its results, or say why it has none."""
        run, kind = self._find(run_id), self.store.kind
        if run.status == "failed":
            raise self.failed(f"The {kind} failed. {run.error}")
        if run.status != "ready":
            raise self.not_ready(
                f"The {kind} is {run.status}, {run.progress:.0%} done. "
                f"GET /{kind}s/{run.id}?wait=600 answers when it is ready.",
                progress=run.progress,
            )
        return run

    def delete(self, run_id: str) -> None:
        self.store.delete(self._find(run_id).id)

    def _find(self, run_id: str) -> R:
        if run := self.store.find(run_id):
            return run
        kind = self.store.kind
        raise self.not_found(f"There is no {kind} {run_id!r}. GET /{kind}s lists those there are.")
