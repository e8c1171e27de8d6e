"""The one path from a request for text to the model that writes it."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import TypeAlias

from trimtab.detection.detector import AppliedDetector
from trimtab.detection.guard import Guard
from trimtab.engine.edits import Edit
from trimtab.engine.reader import Reader
from trimtab.engine.writer import Delta, Generation, Options, Writer
from trimtab.errors import ContextExceeded, InvalidRequest, check_limit
from trimtab.model.chat import Message
from trimtab.parity.balance import Balancer
from trimtab.policy import Policy, PolicyRequest, check_sampling
from trimtab.service.detection import Detection
from trimtab.service.metrics import Metrics
from trimtab.service.policies import Policies
from trimtab.service.steering import Contrasts, Steering
from trimtab.settings import Limits
from trimtab.steering.interventions import Explicit

Prompt: TypeAlias = str | Sequence[Message]


def encode_prompt(backend: Reader | Writer, field: str, prompt: Prompt) -> list[int]:
    """Tokenize a prompt or a chat. One that cannot fit the context is refused before all of it is read."""
    model, context = backend.model, backend.context
    if isinstance(prompt, str):
        characters = len(prompt)
    else:
        characters = sum(len(one.role) + len(one.name or "") + len(one.content) for one in prompt)
    if characters > model.tokenizer.most_characters(context):
        raise ContextExceeded(context, f"{field} has {characters} characters, which make more.")
    if isinstance(prompt, str):
        return model.tokenizer.encode_prompt(prompt, context)
    return model.chat.encode(prompt, context)


@dataclass(frozen=True)
class ActiveGeneration:
    """A generation under way, with what was applied to it. The caller must close it."""

    generation: Generation
    interventions: list[Explicit]
    detectors: list[AppliedDetector]
    guards: list[Guard]
    """One for each choice, or none. A guard's trips are final once its choice has finished."""
    balancer: Balancer | None
    metrics: Metrics
    asked_at: float

    async def deltas(self) -> AsyncIterator[Delta]:
        """Yield the generation's deltas, and count them in the metrics.

        Under a guard, tokens come in bursts. The last of a burst carries all of its text, so that the text so
        far is always one that the guard has judged.
        """
        first, drawn, held = True, Counter[int](), defaultdict[int, str](str)
        async for delta in self.generation:
            if first:
                self.metrics.first_token.observe(time.monotonic() - self.asked_at)
                first = False
            self.metrics.tokens.inc(delta.token is not None)
            if self.guards:
                drawn[delta.index] += 1
                held[delta.index] += delta.text
                judged = delta.finish_reason or self.guards[delta.index].passed(drawn[delta.index])
                delta = replace(delta, text=held.pop(delta.index) if judged else "")
            yield delta

    def close(self) -> None:
        self.generation.close()
        for index, detector in enumerate(self.detectors):
            self.metrics.trips.labels(detector.name).inc(sum(guard.trips[index] for guard in self.guards))


@dataclass(frozen=True)
class _Prepared:
    """One prompt's share of a request."""

    tokens: list[int]
    options: Options
    guards: list[Guard]
    balancer: Balancer | None


@dataclass(frozen=True)
class Inference:
    """Starts generations for every protocol, under a request's interventions, guards and balance."""

    writer: Writer
    policies: Policies
    steering: Steering
    detection: Detection
    contrasts: Contrasts
    limits: Limits
    metrics: Metrics

    async def generate(
        self,
        prompts: Sequence[Prompt],
        asked: PolicyRequest,
        options: Options,
        cleanup: ExitStack,
        fit: bool = False,
    ) -> list[ActiveGeneration]:
        """Start a generation for each prompt, and leave it to `cleanup` to close them.

        A request that is refused raises here, before any text. With `fit`, `max_tokens` is lowered to the
        room that a prompt leaves.
        """
        asked_at = time.monotonic()
        self.writer.model.check_can_generate()
        check_limit("n" if len(prompts) == 1 else "n * prompts", len(prompts) * options.n, self.limits.max_n)
        if options.logprobs is not None:
            count = len(prompts) * options.n * options.max_tokens * (1 + options.logprobs)
            check_limit("n * max_tokens * (1 + logprobs)", count, self.limits.max_logprobs)
        self.writer.check_room(asked.caller)  # early, so that an overloaded server prepares nothing in vain

        # Every hop to a thread takes the GIL from the engine, so all the preparation is done in one.
        prepared, edit, applied, detectors = await asyncio.to_thread(
            self._prepare, prompts, asked, options, fit
        )
        active = []
        for one in prepared:
            generation = self.writer.generate(
                one.tokens,
                edit,
                one.options,
                one.guards,
                logits_processor=one.balancer,
                caller=asked.caller,
            )
            begun = ActiveGeneration(
                generation, applied, detectors, one.guards, one.balancer, self.metrics, asked_at
            )
            active.append(cleanup.enter_context(closing(begun)))
        return active

    def _prepare(
        self, prompts: Sequence[Prompt], asked: PolicyRequest, options: Options, fit: bool
    ) -> tuple[list[_Prepared], Edit | None, list[Explicit], list[AppliedDetector]]:
        """Do a request's blocking work: read its policy and concepts, and tokenize its prompts."""
        model, policy = self.writer.model, self.policies.in_force(asked)
        _check_options(policy, options)
        check_sampling(policy, options, asked.key_policy)
        encoded = [encode_prompt(self.writer, "prompt", prompt) for prompt in prompts]
        plan, applied = self.steering.resolve(policy.interventions)
        guards, detectors = self.detection.guards(policy.guards, len(prompts) * options.n)
        solver = None if policy.balance is None else self.contrasts.solver(policy.balance, plan)
        further = solver.spellings.longest if solver else 0
        prepared = []
        for index, (prompt, tokens) in enumerate(zip(prompts, encoded, strict=True)):
            its, text = options, prompt
            if fit:
                longest = self.writer.longest_text(guards, options.exclusive)
                room = min(longest, self.writer.context - further) - len(tokens)
                its = replace(its, max_tokens=max(min(its.max_tokens, room), 1))
            if not isinstance(text, str):
                its, text = replace(its, stop=its.stop + model.chat.stop), model.tokenizer.decode(tokens)
            self._check_room_for_words(len(tokens) + its.max_tokens, further)
            balancer = Balancer(solver, text, len(tokens)) if solver else None
            prepared.append(_Prepared(tokens, its, guards[index * its.n :][: its.n], balancer))
        return prepared, plan.edit(), applied, detectors

    def _check_room_for_words(self, tokens: int, further: int) -> None:
        """Refuse a request that leaves no room in the context for the longest word of its balance.

        A word of `further` tokens may begin at the last token, and must be read to its end.
        """
        if tokens <= (context := self.writer.context) < tokens + further - 1:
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
