"""Compute the probabilities of what follows a prompt, under a request's interventions."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from trimtab.engine.inspector import Inspector
from trimtab.errors import ContextExceeded, InvalidRequest, check_limit
from trimtab.model.tokenizer import MASK, Tokenizer
from trimtab.parity.probabilities import Probabilities, Query, probabilities
from trimtab.parity.words import encode_words
from trimtab.policy import PolicyRequest, check_probabilities
from trimtab.service.policies import Policies
from trimtab.service.prompts import encode_prompt
from trimtab.service.steering import Steering
from trimtab.settings import Limits
from trimtab.steering.interventions import Explicit


@dataclass(frozen=True)
class Prediction:
    """The operation behind `/probabilities`."""

    inspector: Inspector
    policies: Policies
    steering: Steering
    limits: Limits

    async def probabilities(
        self,
        prompts: Sequence[str],
        groups: Mapping[str, Sequence[str]],
        asked: PolicyRequest,
        top_k: int,
        top: int,
        prefix: str = "",
    ) -> tuple[list[Probabilities], list[Explicit]]:
        """Return each prompt's probabilities, and the interventions as applied.

        Of a policy, only the interventions apply, and not its guards or balance.
        """
        self.inspector.model.check_can_predict()
        if prefix and not self.inspector.model.tokenizer.answers_apart:
            name = self.inspector.model.name
            detail = f"prefix is for T5. {name} has no separate answer, so put it in the prompt."
            raise InvalidRequest(detail, field="prefix")
        check_limit("prompts", len(prompts), self.limits.max_prompts)
        check_limit("Words in groups", sum(map(len, groups.values())), self.limits.max_words)
        policy = await asyncio.to_thread(self.policies.for_served_model, asked)
        check_probabilities(policy, asked.key_policy)
        queries = await asyncio.to_thread(self._queries, prompts, groups, prefix)
        plan, applied = await asyncio.to_thread(self.steering.resolve, policy.interventions)
        edit = await asyncio.to_thread(plan.edit)
        work = partial(probabilities, queries=queries, edit=edit, top_k=top_k, top=top)
        return await self.inspector.run(work, caller=asked.caller), applied

    def _queries(
        self, prompts: Sequence[str], groups: Mapping[str, Sequence[str]], prefix: str
    ) -> list[Query]:
        """Tokenize the prompts and words, and check them against the context and the limit on tokens."""
        model = self.inspector.model
        spaced, bare = (encode_words(groups, model.tokenizer, before) for before in (" ", ""))
        queries, scored, too_long = [], 0, []
        begun = model.tokenizer.encode_up_to(prefix, self.inspector.context)[0]
        for index, prompt in enumerate(prompts):
            words = spaced if _takes_a_space(model.tokenizer, prompt, prefix) else bare
            tokens = encode_prompt(self.inspector, f"prompts[{index}]", prompt) + begun
            lengths = [len(tokens) + len(beginning) for beginning in words.following]
            if max(lengths) > self.inspector.context:
                too_long.append((index, max(lengths)))
            scored += sum(lengths)
            check_limit("Tokens to read for prompts and groups", scored, self.limits.max_scored_tokens)
            queries.append(Query(tuple(tokens), words))
        if too_long:
            index, length = too_long[0]
            raise ContextExceeded(
                self.inspector.context,
                f"prompts[{index}] needs {length}.",
                indexes=[index for index, _ in too_long],
            )
        return queries


def _takes_a_space(tokenizer: Tokenizer, prompt: str, prefix: str) -> bool:
    """Whether the word's own first token has the space before it."""
    if tokenizer.mask_token is not None:
        return prompt.partition(MASK)[0][-1:].isspace()
    return bool((tokenizer.before_word(prompt) + prefix)[-1:].strip())
