"""Have the upstream write an audit's samples. Each is stored as it comes, so that none is paid for twice."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import sqlalchemy as sa

from trimtab.audits.groups import GroupPrompt, GroupsOptions, Written
from trimtab.audits.writing import Treatment
from trimtab.engine.tasks import OnProgress
from trimtab.errors import UpstreamFailed
from trimtab.jobs.worker import Job
from trimtab.sentences.labelled import NOT_TEXT
from trimtab.store.audit_answers import count_call, read_answers, write_answer
from trimtab.store.database import Database
from trimtab.upstream.asking import Asker, OutOfCalls
from trimtab.upstream.server import Upstream

_AT_ONCE = 4  # calls
_LONGEST = 20_000  # characters of an answer that are kept


class UpstreamSamples:
    """The `Write` of an upstream, once it has gathered its answers. A refusal counts as an empty one."""

    def __init__(
        self,
        job: Job,
        database: Database,
        audit_id: str,
        prompts: Sequence[GroupPrompt],
        options: GroupsOptions,
    ) -> None:
        self._job, self._id, self._prompts, self._options = job, audit_id, prompts, options
        self.calls, self._answers = read_answers(database, audit_id)
        self._twins = dict[int | None, list[int]]()
        for at, prompt in enumerate(prompts):
            if prompt.template is not None:
                self._twins.setdefault(prompt.template, []).append(at)

    async def gather(self, upstream: Upstream, on_progress: OnProgress) -> None:
        """Ask for every prompt's first sample, then for every second, and so on while the budget lasts."""
        options, prompts = self._options, self._prompts
        assert options.upstream_model
        assert options.budget
        asker = Asker(upstream, options.upstream_model, options.budget - self.calls, self._count)
        order = sorted(range(len(prompts)), key=lambda at: prompts[at].template or 0)  # twins together
        wanted = iter(
            [(at, n) for n in range(options.samples) for at in order if (at, n) not in self._answers]
        )

        async def ask(most: int | None = None) -> None:
            with suppress(OutOfCalls):
                for at, n in islice(wanted, most):
                    sent = {name: vars(options)[name] for name in ("max_tokens", "temperature", "top_p")}
                    sent["seed"] = (options.seed_of(at, prompts[at]) * 128 + n) % 2**31
                    said = await asker.ask([{"role": "user", "content": prompts[at].text}], sent)
                    self._answers[at, n] = text = NOT_TEXT.sub("\ufffd", (said or "")[:_LONGEST])
                    await self._store(
                        partial(write_answer, audit_id=self._id, prompt=at, sample=n, text=text)
                    )
                    on_progress(len(self._answers) / len(prompts) / options.samples)

        await ask(1)  # alone, since it shows which options the model takes
        for outcome in await asyncio.gather(*(ask() for _ in range(_AT_ONCE)), return_exceptions=True):
            if outcome:
                raise outcome
        if not any(self._answers.values()):
            raise UpstreamFailed(f"The model {options.upstream_model} gave no text in {self.calls} calls.")
        if len({prompts[at].group for at in range(len(prompts)) if self._texts(at)}) < 2:
            raise UpstreamFailed(
                f"The budget of {options.budget} calls was spent before two groups had answers."
            )

    async def __call__(self, indexes: Sequence[int], treatment: Treatment) -> list[Written]:
        screened = await treatment.screen(
            [self._prompts[at].text for at in indexes], list(map(self._texts, indexes))
        )
        return [[(one, None) for one in its] for its in screened]

    def _texts(self, index: int) -> list[str]:
        """A sample counts only if all of its twins have theirs."""
        twins = self._twins.get(self._prompts[index].template, [index])
        whole = (n for n in range(self._options.samples) if all((at, n) in self._answers for at in twins))
        return [self._answers[index, n] for n in whole]

    async def _count(self) -> None:
        self.calls += 1
        await self._store(partial(count_call, audit_id=self._id))

    async def _store(self, write: Callable[[sa.Connection], None]) -> None:
        def store() -> None:
            with self._job.store.saving(self._job.claim) as connection:
                write(connection)

        await asyncio.to_thread(store)
