"""Runs queued jobs. A job's row is the truth; `wake` only saves waiting for the next look."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Self, TypeVar

from trimtab.engine.runner import OnProgress
from trimtab.errors import DatabaseUnavailable, EngineStopped, TrimtabError
from trimtab.jobs.audit import AuditJob
from trimtab.jobs.concept import ConceptJob
from trimtab.store.jobs import JobStore
from trimtab.store.records import AuditClaim, Claim, ConceptClaim, Urgency

T = TypeVar("T")
log = logging.getLogger(__name__)
_LOOK_SECONDS = 2.0
_REPORT_SECONDS = 0.25
_RANKING_SHARE = 0.4


class Worker:
    """Runs in its own thread inside `with`. On leaving, the job under way goes back to the queue."""

    def __init__(self, jobs: JobStore, concepts: ConceptJob, audits: AuditJob) -> None:
        self._jobs = jobs
        self._concepts = concepts
        self._audits = audits
        self._woken = threading.Event()
        self._idle = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._main, name="jobs", daemon=True)

    def __enter__(self) -> Self:
        self._jobs.catch_up()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()

    def wake(self) -> None:
        self._woken.set()

    def drain(self) -> None:
        """Wake it, and wait until it finds nothing more to do."""
        self._idle.clear()
        self.wake()
        while not self._idle.wait(_REPORT_SECONDS) and self._thread.is_alive():
            continue

    def _main(self) -> None:
        claim = None
        while not self._stopping:
            try:
                if claim:  # the database failed under it, which must not count as a crash
                    self._jobs.hand_back(claim)
                if claim := self._jobs.claim():
                    asyncio.run(self._run(claim))
                    claim = None
                    continue
            except EngineStopped:  # the job may be the cause, so its lease is left to lapse
                return
            except DatabaseUnavailable:
                pass  # logged where it was raised
            except Exception:
                log.exception("Jobs are held up, and will be tried again")
            self._idle.set()
            self._woken.wait(_LOOK_SECONDS)
            self._woken.clear()

    async def _run(self, claim: ConceptClaim | AuditClaim) -> None:
        try:
            await (self._audit(claim) if isinstance(claim, AuditClaim) else self._learn(claim))
        except (EngineStopped, DatabaseUnavailable):
            raise
        except Exception as error:
            log.exception("The job for %s failed", claim.reference)
            known = isinstance(error, TrimtabError)
            self._jobs.fail(claim, str(error) if known else f"{type(error).__name__}: see the log.")

    async def _audit(self, claim: AuditClaim) -> None:
        if done := await self._stage(claim, "Running", partial(self._audits.run, claim.audit_id), 0.0, 1.0):
            self._jobs.finish_audit(claim, *done)
            log.info("Finished %s", claim.reference)

    async def _learn(self, claim: ConceptClaim) -> None:
        rank = partial(self._concepts.rank, claim.version_id)
        learn = partial(self._concepts.learn, claim.version_id, claim.threshold)
        if not claim.ranked:
            ranking = await self._stage(claim, "Ranking", rank, 0.0, _RANKING_SHARE)
            if ranking is None or not self._jobs.store_ranking(claim, *ranking):
                return
            log.info("Ranked %s", claim.reference)
            if claim.urgency == Urgency.STARTER:  # so that all of them can soon be used with k
                self._jobs.postpone(claim)
                return
        if learned := await self._stage(claim, "Calibrating", learn, _RANKING_SHARE, 1.0):
            self._jobs.finish(claim, learned)
            log.info("%s is ready", claim.reference)

    async def _stage(
        self,
        claim: Claim,
        doing: str,
        stage: Callable[[OnProgress], Coroutine[None, None, T]],
        start: float,
        end: float,
    ) -> T | None:
        """The stage's result, or None if the job was handed back or taken away meanwhile."""
        progress, logged = 0.0, -1

        def note(done: float) -> None:
            nonlocal progress
            progress = done

        work = asyncio.create_task(stage(note))
        while not work.done():  # on an early return, `asyncio.run` cancels the work
            if self._stopping or not self._holds(claim, round(start + (end - start) * progress, 3)):
                log.info("Stopped work on %s", claim.reference)
                self._jobs.hand_back(claim)
                return None
            if (fifths := int(progress * 5)) > logged:
                log.info("%s %s: %d%%", doing, claim.reference, progress * 100)
                logged = fifths
            await asyncio.wait([work], timeout=_REPORT_SECONDS)
        return work.result()

    def _holds(self, claim: Claim, progress: float) -> bool:
        """While the database is down the work goes on. Whatever stores it checks the claim again."""
        try:
            return self._jobs.report(claim, progress)
        except DatabaseUnavailable:
            return True
