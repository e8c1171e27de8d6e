"""Continue an audit's prompts under a policy, as requests for `/generate` would."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from trimtab.detection.scorer import Scorer
from trimtab.detection.text.seam import stem_of
from trimtab.engine.edits import Edit
from trimtab.engine.reader import JOBS
from trimtab.engine.writer import Delta, Options, Writer
from trimtab.parity.balance import Balancer
from trimtab.parity.solver import Solver


@dataclass(frozen=True)
class Written:
    """One continuation. A guard that has `blocked` it has refused its prompt, or has cut it short."""

    tokens: list[int]
    text: str
    blocked: bool


@dataclass(frozen=True)
class Treatment:
    """A policy that is ready to apply. The default is no policy."""

    edit: Edit | None = None
    balance: Solver | None = None
    prompt_guards: Scorer | None = None
    answer_guards: Scorer | None = None
    max_rewinds: int = 0

    async def write(self, writer: Writer, requests: Sequence[tuple[str, Options]]) -> list[list[Written]]:
        """The choices for each prompt and its options. Half of the batch stays free for users."""
        prompts = [prompt for prompt, _ in requests]
        findings = await self.prompt_guards.detect(prompts) if self.prompt_guards else [{}] * len(prompts)
        places = asyncio.Semaphore(max(writer.max_batch // 2 // requests[0][1].n, 1))

        async def one(prompt: str, options: Options, refused: bool) -> list[Written]:
            if refused:
                return [Written([], "", blocked=True)] * options.n
            async with places:
                return await self._choices(writer, prompt, options)

        refusals = (any(finding.flagged for finding in its.values()) for its in findings)
        return await asyncio.gather(
            *(one(*asked, refused) for asked, refused in zip(requests, refusals, strict=True))
        )

    async def _choices(self, writer: Writer, prompt: str, options: Options) -> list[Written]:
        tokenizer, guards = writer.model.tokenizer, self.answer_guards
        tokens, stem = tokenizer.encode_prompt(prompt), stem_of(tokenizer.before_word(prompt))
        controllers = [guards.guard(self.max_rewinds, stem) for _ in range(options.n)] if guards else []
        balancer = Balancer(self.balance, prompt, len(tokens)) if self.balance else None
        choices: list[list[Delta]] = [[] for _ in range(options.n)]
        started = writer.generate(
            tokens, self.edit, options, controllers, logits_processor=balancer, caller=JOBS
        )
        with closing(started) as generation:
            async for delta in generation:
                choices[delta.index].append(delta)
        return [
            Written(
                [delta.token for delta in deltas if delta.token is not None],
                "".join(delta.text for delta in deltas),
                deltas[-1].finish_reason == "content_filter",
            )
            for deltas in choices
        ]
