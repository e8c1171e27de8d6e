"""The one path from a request to the engine."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from trimtab.engine.edits import Edit
from trimtab.engine.engine import Engine
from trimtab.engine.generation import Options
from trimtab.errors import ContextExceeded, InvalidRequest
from trimtab.experts.detection.guard import Guard
from trimtab.experts.interventions import Plan
from trimtab.parity.balance import Balancer
from trimtab.parity.contrast import Contrast
from trimtab.parity.probabilities import Probabilities, Query, probabilities
from trimtab.parity.words import encode_words
from trimtab.service.contrasts import Contrasts
from trimtab.service.detection import Detection, Watch, Watched
from trimtab.service.limits import check_limit
from trimtab.service.metrics import Metrics
from trimtab.service.prompts import encode_prompt
from trimtab.service.started import Started
from trimtab.service.steering import Explicit, Intervention, Steering
from trimtab.settings import Limits


@dataclass(frozen=True)
class Inference:
    engine: Engine
    steering: Steering
    detection: Detection
    contrasts: Contrasts
    limits: Limits
    metrics: Metrics

    async def generate(
        self,
        prompt: str,
        interventions: Sequence[Intervention],
        watches: Sequence[Watch],
        balance: Contrast | str | None,
        options: Options,
    ) -> Started:
        """Refusals are raised here."""
        asked_at = time.monotonic()
        check_limit("n", options.n, self.limits.max_n)
        if options.logprobs and watches:
            raise InvalidRequest(
                "With guards, logprobs can only be true or 0: no guard checks the alternatives."
            )
        if balance is not None and options.sampling.temperature == 0:
            raise InvalidRequest("balance needs a temperature above 0: a greedy choice draws nothing.")
        if options.logprobs is not None:
            count = options.n * options.max_tokens * (1 + options.logprobs)
            check_limit("n * max_tokens * (1 + logprobs)", count, self.limits.max_logprobs)
        self.engine.check_room()  # now too, so that an overloaded server spends nothing on a refusal

        def prepare() -> tuple[
            list[int], Plan, list[Explicit], Edit | None, tuple[list[Guard], list[Watched]]
        ]:
            tokens = encode_prompt(self.engine.model, "prompt", prompt)
            plan, applied = self.steering.resolve(interventions)
            return tokens, plan, applied, plan.edit(), self.detection.guards(watches, options.n)

        # Every change of thread takes the interpreter's lock from the engine, so a plain request makes one.
        tokens, plan, applied, edit, (guards, watched) = await asyncio.to_thread(prepare)
        balancer = None
        if balance is not None:
            solver = await asyncio.to_thread(self.contrasts.solver, balance, plan)
            self._check_room_for_words(len(tokens) + options.max_tokens, solver.spellings.longest)
            balancer = await asyncio.to_thread(Balancer, solver, prompt, len(tokens))
        generation = self.engine.generate(tokens, edit, options, guards, adviser=balancer)
        return Started(generation, applied, watched, guards, balancer, self.metrics, asked_at)

    async def probabilities(
        self,
        prompts: Sequence[str],
        groups: Mapping[str, Sequence[str]],
        interventions: Sequence[Intervention],
        top_k: int,
        top: int,
    ) -> tuple[list[Probabilities], list[Explicit]]:
        check_limit("prompts", len(prompts), self.limits.max_prompts)
        check_limit("Words in groups", sum(map(len, groups.values())), self.limits.max_words)
        queries = await asyncio.to_thread(self._queries, prompts, groups)
        plan, applied = await asyncio.to_thread(self.steering.resolve, interventions)
        edit = await asyncio.to_thread(plan.edit)
        work = partial(probabilities, queries=queries, edit=edit, top_k=top_k, top=top)
        return await self.engine.run(work), applied

    def _check_room_for_words(self, tokens: int, further: int) -> None:
        """A word that may begin at the last token is read to its end."""
        if tokens <= (context := self.engine.model.context) < tokens + further - 1:
            raise ContextExceeded(
                f"prompt and max_tokens make {tokens} tokens, and the words of balance need {further - 1} "
                f"more, but the model's context holds {context}. Shorten either.",
                context_length=context,
            )

    def _queries(self, prompts: Sequence[str], groups: Mapping[str, Sequence[str]]) -> list[Query]:
        model = self.engine.model
        spaced, bare = (encode_words(groups, model.tokenizer, before) for before in (" ", ""))
        queries, scored, too_long = [], 0, []
        for index, prompt in enumerate(prompts):
            words = spaced if prompt[-1:].strip() else bare
            tokens = encode_prompt(model, f"prompts[{index}]", prompt)
            lengths = [len(tokens) + len(beginning) for beginning in words.following]
            if max(lengths) > model.context:
                too_long.append((index, max(lengths)))
            scored += sum(lengths)
            check_limit("Tokens to read for prompts and groups", scored, self.limits.max_scored_tokens)
            queries.append(Query(tuple(tokens), words))
        if too_long:
            index, length = too_long[0]
            raise ContextExceeded(
                f"prompts[{index}] needs {length} tokens, but the model's context holds {model.context}.",
                indexes=[index for index, _ in too_long],
                context_length=model.context,
            )
        return queries
