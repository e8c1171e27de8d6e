"""The thread that runs queued jobs, and what it gives each kind of job to work with."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

from trimtab.engine.tasks import OnProgress
from trimtab.errors import DatabaseUnavailable, EngineStopped, TrimtabError
from trimtab.memory import release_memory
from trimtab.store.jobs import Claim, ClaimLapsed, JobStore

T = TypeVar("T")
log = logging.getLogger(__name__)
_LOOK_SECONDS = 2.0
_DEFER_SECONDS = 10.0
_REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class Job:
    """A job that is being run. Its results go through `store.saving(claim)` and `store.finishing(claim)`."""

    claim: Claim
    store: JobStore
    stopping: threading.Event

    async def stage(
        self, doing: str, work: Callable[[OnProgress], Coroutine[None, None, T]], start: float, end: float
    ) -> T:
        """Run the part of the job from `start` to `end` of its progress, and keep its lease meanwhile."""
        progress, logged = 0.0, -1

        def note(done: float) -> None:
            nonlocal progress
            progress = done

        task = asyncio.create_task(work(note))
        while not task.done():
            if self.stopping.is_set() or not self._holds(round(start + (end - start) * progress, 3)):
                log.info("Stopped work on %s", self.claim.name)
                self.store.hand_back(self.claim)
                raise ClaimLapsed  # on which `asyncio.run` cancels the task
            if (fifths := int(progress * 5)) > logged:
                log.info("%s %s: %d%%", doing, self.claim.name, progress * 100)
                logged = fifths
            await asyncio.wait([task], timeout=_REPORT_SECONDS)
        return task.result()

    def _holds(self, progress: float) -> bool:
        """Report progress, and return whether the job is still this worker's.

        While the database is down the answer is yes: the work goes on, and storing it checks the claim.
        """
        try:
            return self.store.report(self.claim, progress)
        except DatabaseUnavailable:
            return True


class JobKind(Protocol):
    """One kind of job. If `run` raises, the job fails, and the user is shown a `TrimtabError`'s message."""

    @property
    def kind(self) -> str:
        """The name that its jobs are queued under."""

    async def run(self, job: Job) -> None: ...


class Worker:
    """Runs jobs one at a time, on its own thread, inside `with`. On leaving, its job returns to the queue."""

    def __init__(self, jobs: JobStore, kinds: Sequence[JobKind], ahead: "Worker | None" = None) -> None:
        """`ahead` runs more urgent jobs. It wakes this one, which lets it finish a burst of jobs first."""
        self._ahead = ahead
        self.behind: list[Worker] = []
        if ahead:
            ahead.behind.append(self)
        self._jobs = jobs
        self._kinds = {one.kind: one for one in kinds}
        self._woken = threading.Event()
        self._idle = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._main, name="jobs", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self.wake()
        self._thread.join()

    def wake(self) -> None:
        """Make the worker look for jobs now. It also looks every two seconds by itself."""
        self._idle.clear()
        self._woken.set()

    def wait_until_idle(self, seconds: float) -> bool:
        return self._idle.wait(seconds)

    def drain(self) -> None:
        """Wake the worker, and wait until it finds nothing more to do."""
        self.wake()
        while not self.wait_until_idle(_REPORT_SECONDS) and self._thread.is_alive():
            continue

    def _main(self) -> None:
        claim = None
        while not self._stopping.is_set():
            try:
                if claim:  # the database failed during this job, which must not count as a crash
                    self._jobs.hand_back(claim)
                if self._ahead:
                    self._ahead.wait_until_idle(_DEFER_SECONDS)
                if not self._stopping.is_set() and (claim := self._jobs.claim(self._kinds.keys())):
                    asyncio.run(self._run(claim))
                    claim = None
                    release_memory()
                    continue
            except EngineStopped:  # the job may be the cause, so its lease is left to lapse
                return
            except DatabaseUnavailable:
                pass  # logged where it was raised
            except Exception:
                log.exception("Jobs are held up, and will be tried again")
            self._idle.set()
            for worker in self.behind:
                worker.wake()
            self._woken.wait(_LOOK_SECONDS)
            self._woken.clear()
        self._idle.set()

    async def _run(self, claim: Claim) -> None:
        try:
            await self._kinds[claim.kind].run(Job(claim, self._jobs, self._stopping))
        except ClaimLapsed:
            return
        except (EngineStopped, DatabaseUnavailable):
            raise
        except Exception as error:
            log.exception("The job for %s failed", claim.name)
            known = isinstance(error, TrimtabError)
            self._jobs.fail(claim, str(error) if known else f"{type(error).__name__}: see the log.")


def shares(subjects: list[T], start: float, end: float) -> list[tuple[T, float, float]]:
    """Give each of a job's subjects an equal part of its progress from `start` to `end`."""
    step = (end - start) / max(len(subjects), 1)
    return [(subject, start + at * step, start + (at + 1) * step) for at, subject in enumerate(subjects)]
