"""The one path from a request for text to the engine."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from trimtab.engine.edits import Edit
from trimtab.engine.engine import Engine
from trimtab.engine.generation import Options
from trimtab.errors import ContextExceeded, InvalidRequest
from trimtab.experts.detection.guard import Guard
from trimtab.experts.detection.watch import Watched
from trimtab.experts.interventions import Explicit
from trimtab.parity.balance import Balancer
from trimtab.service.contrasts import Contrasts
from trimtab.service.detection import Detection
from trimtab.service.limits import check_limit
from trimtab.service.metrics import Metrics
from trimtab.service.pins import check_sampling
from trimtab.service.policies import Policies, Wishes
from trimtab.service.prompts import Prompt, encode_prompt
from trimtab.service.started import Started
from trimtab.service.steering import Steering
from trimtab.settings import Limits
from trimtab.store.records import Policy


@dataclass(frozen=True)
class _Prepared:
    """One prompt's share of a request."""

    tokens: list[int]
    options: Options
    guards: list[Guard]
    balancer: Balancer | None


@dataclass(frozen=True)
class Inference:
    engine: Engine
    policies: Policies
    steering: Steering
    detection: Detection
    contrasts: Contrasts
    limits: Limits
    metrics: Metrics

    async def generate(
        self,
        prompts: Sequence[Prompt],
        wishes: Wishes,
        options: Options,
        cleanup: ExitStack,
        fit: bool = False,
    ) -> list[Started]:
        """Refusals are raised here. With `fit`, `max_tokens` falls to the room that a prompt leaves."""
        asked_at = time.monotonic()
        self.engine.model.check_writes()
        check_limit("n" if len(prompts) == 1 else "n * prompts", len(prompts) * options.n, self.limits.max_n)
        if options.logprobs is not None:
            count = len(prompts) * options.n * options.max_tokens * (1 + options.logprobs)
            check_limit("n * max_tokens * (1 + logprobs)", count, self.limits.max_logprobs)
        self.engine.check_room(wishes.caller)  # now too, so that a refusal costs an overloaded server nothing

        # Every change of thread takes the interpreter's lock from the engine, so a request makes one.
        prepared, edit, applied, watched = await asyncio.to_thread(
            self._prepare, prompts, wishes, options, fit
        )
        started = []
        for one in prepared:
            generation = self.engine.generate(
                one.tokens, edit, one.options, one.guards, adviser=one.balancer, caller=wishes.caller
            )
            begun = Started(generation, applied, watched, one.guards, one.balancer, self.metrics, asked_at)
            started.append(cleanup.enter_context(closing(begun)))
        return started

    def _prepare(
        self, prompts: Sequence[Prompt], wishes: Wishes, options: Options, fit: bool
    ) -> tuple[list[_Prepared], Edit | None, list[Explicit], list[Watched]]:
        model, policy = self.engine.model, self.policies.in_force(wishes)
        _check_options(policy, options)
        check_sampling(policy, options, wishes.pinned)
        encoded = [encode_prompt(self.engine, "prompt", prompt) for prompt in prompts]
        plan, applied = self.steering.resolve(policy.interventions)
        guards, watched = self.detection.guards(policy.guards, len(prompts) * options.n)
        solver = None if policy.balance is None else self.contrasts.solver(policy.balance, plan)
        further = solver.spellings.longest if solver else 0
        prepared = []
        for index, (prompt, tokens) in enumerate(zip(prompts, encoded, strict=True)):
            its, text = options, prompt
            if fit:
                longest = self.engine.longest_text(guards, options.exclusive)
                room = min(longest, self.engine.context - further) - len(tokens)
                its = replace(its, max_tokens=max(min(its.max_tokens, room), 1))
            if not isinstance(text, str):
                its, text = replace(its, stop=its.stop + model.chat.stop), model.tokenizer.decode(tokens)
            self._check_room_for_words(len(tokens) + its.max_tokens, further)
            balancer = Balancer(solver, text, len(tokens)) if solver else None
            prepared.append(_Prepared(tokens, its, guards[index * its.n :][: its.n], balancer))
        return prepared, plan.edit(), applied, watched

    def _check_room_for_words(self, tokens: int, further: int) -> None:
        """A word that may begin at the last token is read to its end."""
        if tokens <= (context := self.engine.context) < tokens + further - 1:
            raise ContextExceeded(
                context,
                f"prompt and max_tokens make {tokens} tokens, and the words of balance need {further - 1} "
                "more. Shorten either.",
            )


def _check_options(policy: Policy, options: Options) -> None:
    if policy.guards and options.logprobs:
        raise InvalidRequest(
            "With guards, logprobs can only be true or 0: no guard checks the alternatives.", field="logprobs"
        )
    if policy.balance is not None and options.sampling.temperature == 0:
        raise InvalidRequest(
            "balance needs a temperature above 0: a greedy choice draws nothing.", field="temperature"
        )
