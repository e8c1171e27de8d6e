"""Runs queued jobs, oldest first. A job's row is the truth; `wake` only saves waiting for the next look."""

import asyncio
import logging
import threading
import time
from typing import Self

from trimtab.errors import DatabaseUnavailable, EngineStopped, TrimtabError
from trimtab.jobs.ranking import Ranker
from trimtab.store.jobs import JobStore
from trimtab.store.records import Claim

log = logging.getLogger(__name__)
_LOOK_SECONDS = 5.0
_REPORT_SECONDS = 0.25


class Worker:
    """Runs in its own thread inside `with`. On leaving, the job under way goes back to the queue."""

    def __init__(self, jobs: JobStore, ranker: Ranker) -> None:
        self._jobs = jobs
        self._ranker = ranker
        self._woken = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._main, name="jobs", daemon=True)

    def __enter__(self) -> Self:
        self._jobs.recover()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()

    def wake(self) -> None:
        self._woken.set()

    def _main(self) -> None:
        claim = None  # kept through a failure of the database, or its job would stay `running` for good
        while not self._stopping:
            try:
                if claim := claim or self._jobs.claim():
                    asyncio.run(self._run(claim))
                    claim = None
                    continue
            except EngineStopped:
                return
            except Exception:
                log.exception("Jobs are held up, and will be tried again")
            self._woken.wait(_LOOK_SECONDS)
            self._woken.clear()

    async def _run(self, claim: Claim) -> None:
        try:
            await self._rank(claim)
        except (EngineStopped, DatabaseUnavailable):  # no fault of the job's
            self._jobs.hand_back(claim)
            raise
        except Exception as error:
            log.exception("Ranking %s failed", claim.reference)
            known = isinstance(error, TrimtabError)
            self._jobs.fail(claim, str(error) if known else f"{type(error).__name__}: see the server's log.")

    async def _rank(self, claim: Claim) -> None:
        started, progress, logged = time.monotonic(), 0.0, -1

        def note(done: float) -> None:
            nonlocal progress
            progress = done

        work = asyncio.create_task(self._ranker.rank(claim.version_id, note))
        while not work.done():  # on an early return, `asyncio.run` cancels the work
            if self._stopping or not self._jobs.report(claim, round(progress, 3)):
                log.info("Stopped ranking %s", claim.reference)
                self._jobs.hand_back(claim)
                return
            if (fifths := int(progress * 5)) > logged:
                log.info("Ranking %s: %d%%", claim.reference, progress * 100)
                logged = fifths
            await asyncio.wait([work], timeout=_REPORT_SECONDS)
        self._jobs.finish(claim, *work.result())
        log.info("Ranked %s in %.1f s", claim.reference, time.monotonic() - started)
