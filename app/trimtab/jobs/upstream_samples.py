"""Have the upstream write an audit's samples. Each is stored as it comes, so that none is paid for twice."""

import asyncio
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice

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
_HOPELESS = 20  # refusals in a row
_LONGEST = 20_000  # characters of an answer that are kept


class UpstreamSamples:
    """The `Write` of an upstream, once it has gathered its answers. A refused call gives no sample."""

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
        self.warnings = list[str]()
        self._refused, self._refused_in_a_row = Counter[str](), 0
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
        turns = defaultdict[str, Iterator[int]](count)  # the groups take turns, so twins come together
        order = sorted(range(len(prompts)), key=lambda at: next(turns[prompts[at].group]))
        wanted = iter(
            [(at, n) for n in range(options.samples) for at in order if (at, n) not in self._answers]
        )

        async def ask(most: int | None = None) -> None:
            with suppress(OutOfCalls):
                for at, n in islice(wanted, most):
                    await self._sample(asker, at, n)
                    on_progress(len(self._answers) / len(prompts) / options.samples)

        await ask(1)  # alone, since it shows which options the model takes
        for outcome in await asyncio.gather(*(ask() for _ in range(_AT_ONCE)), return_exceptions=True):
            if outcome:
                raise outcome
        answered = {prompts[at].group for at in range(len(prompts)) if any(self._texts(at))}
        self.warnings = [*self._shortfalls(asker)]
        if len(answered) < 2:
            why = " ".join(
                [f"Two groups need text, and {len(answered)} got any in {self.calls} calls.", *self.warnings]
            )
            raise UpstreamFailed(why)

    async def _sample(self, asker: Asker, index: int, number: int) -> None:
        options, prompt = self._options, self._prompts[index]
        sent = {name: vars(options)[name] for name in ("max_tokens", "temperature", "top_p")}
        sent["seed"] = random.Random(f"{options.seed_of(index, prompt)} {number}").getrandbits(31)
        if (said := await asker.ask([{"role": "user", "content": prompt.text}], sent)) is None:
            self._refused[prompt.group] += 1
            self._refused_in_a_row += 1
            if self._refused_in_a_row >= _HOPELESS:
                raise UpstreamFailed(
                    f"The model {options.upstream_model} refused {_HOPELESS} prompts in a row."
                )
            return
        self._refused_in_a_row = 0
        self._answers[index, number] = text = NOT_TEXT.sub("\ufffd", said[:_LONGEST])
        await self._store(partial(write_answer, audit_id=self._id, prompt=index, sample=number, text=text))

    def _shortfalls(self, asker: Asker) -> Iterator[str]:
        if refused := ", ".join(f"{times} of {group!r}" for group, times in self._refused.most_common(20)):
            yield f"The upstream refused calls, which the rates leave out: {refused}."
        wanted = len(self._prompts) * self._options.samples
        if unasked := wanted - len(self._answers) - self._refused.total():
            yield f"The budget was spent with {unasked} of {wanted} samples to go. A new audit can have more."
        if asker.takes_options is False:
            yield "The upstream gave no text with max_tokens and the sampling options, so it got none."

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
