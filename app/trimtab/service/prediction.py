"""What the model expects after prompts, under a request's interventions."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from trimtab.engine.engine import Engine
from trimtab.errors import ContextExceeded
from trimtab.experts.interventions import Explicit
from trimtab.parity.probabilities import Probabilities, Query, probabilities
from trimtab.parity.words import encode_words
from trimtab.service.limits import check_limit
from trimtab.service.pins import check_probabilities
from trimtab.service.policies import Policies, Wishes
from trimtab.service.prompts import encode_prompt
from trimtab.service.steering import Steering
from trimtab.settings import Limits


@dataclass(frozen=True)
class Prediction:
    engine: Engine
    policies: Policies
    steering: Steering
    limits: Limits

    async def probabilities(
        self,
        prompts: Sequence[str],
        groups: Mapping[str, Sequence[str]],
        wishes: Wishes,
        top_k: int,
        top: int,
    ) -> tuple[list[Probabilities], list[Explicit]]:
        """Of a policy, only the interventions apply."""
        self.engine.model.check_writes()
        check_limit("prompts", len(prompts), self.limits.max_prompts)
        check_limit("Words in groups", sum(map(len, groups.values())), self.limits.max_words)
        policy = await asyncio.to_thread(self.policies.in_force, wishes)
        check_probabilities(policy, wishes.pinned)
        queries = await asyncio.to_thread(self._queries, prompts, groups)
        plan, applied = await asyncio.to_thread(self.steering.resolve, policy.interventions)
        edit = await asyncio.to_thread(plan.edit)
        work = partial(probabilities, queries=queries, edit=edit, top_k=top_k, top=top)
        return await self.engine.run(work, caller=wishes.caller), applied

    def _queries(self, prompts: Sequence[str], groups: Mapping[str, Sequence[str]]) -> list[Query]:
        model = self.engine.model
        spaced, bare = (encode_words(groups, model.tokenizer, before) for before in (" ", ""))
        queries, scored, too_long = [], 0, []
        for index, prompt in enumerate(prompts):
            words = spaced if prompt[-1:].strip() else bare
            tokens = encode_prompt(self.engine, f"prompts[{index}]", prompt)
            lengths = [len(tokens) + len(beginning) for beginning in words.following]
            if max(lengths) > self.engine.context:
                too_long.append((index, max(lengths)))
            scored += sum(lengths)
            check_limit("Tokens to read for prompts and groups", scored, self.limits.max_scored_tokens)
            queries.append(Query(tuple(tokens), words))
        if too_long:
            index, length = too_long[0]
            raise ContextExceeded(
                self.engine.context,
                f"prompts[{index}] needs {length}.",
                indexes=[index for index, _ in too_long],
            )
        return queries
