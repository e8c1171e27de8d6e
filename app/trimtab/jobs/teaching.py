"""Have the upstream's model answer a version's questions, within its budget."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trimtab.detection.kinds.learned.readings import digest
from trimtab.errors import UpstreamFailed, UpstreamTimeout, VersionGone
from trimtab.jobs.worker import Job
from trimtab.piles.questions import Question
from trimtab.piles.teacher import MOST_CHARACTERS, Teacher, messages, verdict
from trimtab.sentences.labelled import Sentence
from trimtab.store.piles import pile_of
from trimtab.store.records import Version
from trimtab.store.summaries import amend
from trimtab.store.versions import add_sentences, drop_last_sentences
from trimtab.upstream.server import Upstream

_BETWEEN_FITS, _GROWTH = 10, 0.05  # answers, at least; and as a share of those so far
_PAUSES = (0.5, 1, 2, 4, 8)  # seconds before each further try
_LONGEST_PAUSE = 60
_PASSING = (408, 409, 429)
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
        self._brief = True  # until the model turns out to need room to think, or to refuse those fields
        self._first = True
        self._said_no = False

    async def aclose(self) -> None:
        await self._upstream.close()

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
        pauses = iter(_PAUSES)
        while not self._spent:
            await self._note(replace(self.teacher, calls=self.teacher.calls + 1))
            try:
                status, said, wait = await self._call(text)
            except (UpstreamFailed, UpstreamTimeout) as error:
                status, said, wait = 502, str(error), 0
            if self._brief and self._first and (status == 400 or (status == 200 and _is_thinking(said))):
                self._brief = False
            elif status in (200, 400, 413, 422):  # such as a text that the upstream's own filter refuses
                self._first = False
                return verdict(said) if status == 200 else None
            elif (status >= 500 or status in _PASSING) and (pause := next(pauses, None)):
                await asyncio.sleep(0 if self._spent else min(max(pause, wait), _LONGEST_PAUSE))
            else:
                raise UpstreamFailed(f"The teacher {self.teacher.model} cannot be asked. {said}")
        return None

    async def _call(self, text: str) -> tuple[int, str, float]:
        """The status, the answer or what went wrong, and the seconds that the upstream asks to wait."""
        body = {"model": self.teacher.model, "messages": messages(self._version.description or "", text)}
        sent = json.dumps(body | (_BRIEF if self._brief else {})).encode()
        async with self._upstream.post("chat/completions", sent) as response:
            data = await self._upstream.read(response)
        if response.is_error:  # its message may quote the text, which the log must not
            wait = response.headers.get("retry-after", "")
            said = f"The upstream answered {response.status_code}."
            return response.status_code, said, float(wait) if wait.isdecimal() else 0
        return 200, _content(data), 0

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


def _content(data: bytes) -> str:
    try:
        answer: Any = json.loads(data)
    except (ValueError, RecursionError):
        raise UpstreamFailed("The upstream's answer is not JSON.") from None
    match answer:
        case {"choices": [{"message": {"content": str(content)}}, *_]}:
            return content
        case {"choices": [{"message": dict()}, *_]}:
            return ""
    raise UpstreamFailed("The upstream's answer is no chat completion.")


def _is_thinking(said: str) -> bool:
    return not said.strip() or ("<think>" in said and "</think>" not in said)
