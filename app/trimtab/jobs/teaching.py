"""Have the upstream's model answer a version's questions, within its budget."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from trimtab.detection.kinds.learned.readings import digest
from trimtab.errors import UpstreamFailed, VersionGone
from trimtab.jobs.worker import Job
from trimtab.piles.questions import Question
from trimtab.piles.teacher import MOST_CHARACTERS, Teacher, messages, verdict
from trimtab.sentences.labelled import Sentence
from trimtab.store.piles import pile_of
from trimtab.store.records import Version
from trimtab.store.summaries import amend
from trimtab.store.versions import add_sentences, drop_last_sentences
from trimtab.upstream.asking import Asker, OutOfCalls
from trimtab.upstream.server import Upstream

_BETWEEN_FITS, _GROWTH = 10, 0.05  # answers, at least; and as a share of those so far
_BRIEF = {"temperature": 0, "max_tokens": 8}
_CREDULOUS = 50  # labels without a single no, though five of their texts were drawn at random
_ALL_YES = "It said yes to every text, even those drawn at random, so its labels were discarded."
_HOPELESS = 20  # texts without a single label


class Teaching:
    """One job's calls to a teacher. Each is counted in the database first, so that a crash forgets none."""

    def __init__(self, job: Job, upstream: Upstream, version: Version) -> None:
        assert version.teacher
        self.teacher = version.teacher
        self._job, self._upstream, self._version = job, upstream, version
        self._labelled = version.model_labelled
        self._asker = Asker(
            upstream, self.teacher.model, self.teacher.budget - self.teacher.calls, self._count
        )
        self._said_no = False

    async def aclose(self) -> None:
        await self._upstream.aclose()

    async def answer(self, questions: Sequence[Question]) -> None:
        """Ask the first few. If the upstream fails for good, the labels so far still make a version."""
        try:
            await self._answer(questions)
        except UpstreamFailed as error:
            if not self._labelled:
                raise
            await self._note(replace(self.teacher, finished=True, error=str(error)))

    async def _answer(self, questions: Sequence[Question]) -> None:
        """It has finished once no call is left, or nothing to ask."""
        passed = set(self.teacher.passed_over)
        texts = [
            one.text
            for one in questions
            if len(one.text) <= MOST_CHARACTERS and digest(one.text).hex() not in passed
        ]
        for text in texts[: max(_BETWEEN_FITS, int(_GROWTH * self._labelled))]:
            if self._spent:
                break
            if (positive := await self._ask(text)) is None:
                await self._note(
                    replace(self.teacher, passed_over=[*self.teacher.passed_over, digest(text).hex()])
                )
            else:
                self._labelled += 1
                self._said_no |= not positive
                await self._note(self.teacher, Sentence(text, positive, "teacher"))
        if self._labelled - self._version.model_labelled >= _CREDULOUS and not self._said_no:
            await asyncio.to_thread(self._discard)
            await self._note(replace(self.teacher, finished=True, error=_ALL_YES))
        elif self._spent or not texts or (not self._labelled and self.teacher.unclear >= _HOPELESS):
            await self._note(replace(self.teacher, finished=True))

    @property
    def _spent(self) -> bool:
        return self.teacher.calls >= self.teacher.budget

    async def _ask(self, text: str) -> bool | None:
        with suppress(OutOfCalls):
            return verdict(
                await self._asker.ask(messages(self._version.description or "", text), _BRIEF) or ""
            )
        return None

    async def _count(self) -> None:
        await self._note(replace(self.teacher, calls=self.teacher.calls + 1))

    def _discard(self) -> None:
        with self._job.store.saving(self._job.claim) as connection:
            drop_last_sentences(connection, self._version.id, self._labelled - self._version.model_labelled)

    async def _note(self, teacher: Teacher, *labels: Sentence) -> None:
        def store() -> None:
            with self._job.store.saving(self._job.claim) as connection:
                if not (teacher.finished or pile_of(connection, self._version.id).size):
                    raise VersionGone  # its pile has been deleted, so no more of it may be sent
                amend(connection, self._version.id, teacher=teacher)
                if labels:
                    add_sentences(connection, self._version.id, labels)

        await asyncio.to_thread(store)
        self.teacher = teacher
