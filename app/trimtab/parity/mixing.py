"""Make what the model writes the same whichever group its prompt names.

Beside the text, the model reads its twins, which name the other groups. Each token is drawn from the
geometric mean of all their distributions, so a word that only one group draws becomes rare for all. The
groups' own words share their mean probability as the real text would, so its name and pronouns stay.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Forward, Row, Slots, last_places
from trimtab.engine.sampling import Draw, sample
from trimtab.engine.tasks import Task
from trimtab.model.tokenizer import Tokenizer
from trimtab.parity.twins import Twins


@dataclass
class _Cached:
    """The tokens of each of a choice's twins that are in its spare slots."""

    slots: Sequence[Slots]
    tokens: dict[int, list[int]] = field(default_factory=dict)


class Mixer:
    """The logits processor that mixes one request's text with its twins."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        twins: Twins,
        swaps: Sequence[Mapping[str, str]],
        prompts: Sequence[Sequence[int]],
        prompt_tokens: int,
        edit: Edit | None,
        pooled: bool,
    ) -> None:
        self._prompts, self._prompt_tokens, self._edit, self._pooled = prompts, prompt_tokens, edit, pooled
        self._cached: dict[int, _Cached] = {}

        def spellings(word: str) -> list[list[int]]:
            return [
                tokenizer.encode(form) for form in (f" {word}", f" {word.capitalize()}", word.capitalize())
            ]

        spelled = {word.lower(): spellings(word) for word in twins.words}
        # The start of a word of several tokens begins other words too, unless it is long.
        self._own = sorted(
            {
                its[0]
                for every in spelled.values()
                for its in every
                if its[:1] and (len(its) == 1 or len(tokenizer.decode(its[:1])) > 3)
            }
        )
        self._swaps = [
            {
                old[0]: new[0]
                for word, other in swap.items()
                for old, new in zip(spelled[word], spelled[other.lower()], strict=True)
                if len(old) == len(new) == 1
            }
            for swap in swaps
        ]

    def spare(self, max_tokens: int) -> tuple[int, ...]:
        return tuple(len(prompt) + max_tokens for prompt in self._prompts)

    def process(
        self, forward: Forward, draws: Sequence[Draw], logits: Tensor, tokens: list[int]
    ) -> Task[None] | None:
        return self._mix(forward, draws, logits, tokens) if min(tokens) >= 0 else None

    def _mix(self, forward: Forward, draws: Sequence[Draw], logits: Tensor, tokens: list[int]) -> Task[None]:
        own, rows, theirs = logits.log_softmax(dim=1), list[Row](), list[Tensor]()
        for draw in draws:
            rows += yield from self._rows(forward, draw)
        for start in range(
            0, len(rows), step := max(forward.batch_tokens // max(len(row.tokens) for row in rows), 1)
        ):
            theirs.append((yield from self._logits(forward, rows[start : start + step])).log_softmax(dim=1))
        every = torch.cat([own[:, None], torch.cat(theirs).unflatten(0, (len(draws), -1))], dim=1)
        mixed, named = every.mean(dim=1), every[:, :, self._own]
        mixed[:, self._own] = named[:, 0].log_softmax(dim=1) + named.logsumexp(dim=2).mean(
            dim=1, keepdim=True
        )
        logits.copy_(mixed)
        tokens[:] = sample(logits, draws)

    def _rows(self, forward: Forward, draw: Draw) -> Task[list[Row]]:
        """A row of what is new of each twin. It may have been rewound, or have lost its slots."""
        if (cached := self._cached.get(draw.choice)) is None or cached.slots is not draw.spare:
            cached = self._cached[draw.choice] = _Cached(draw.spare)
        rows = []
        for at, (prompt, swap, slots) in enumerate(zip(self._prompts, self._swaps, draw.spare, strict=True)):
            text = [*prompt, *(swap.get(token, token) for token in draw.history[self._prompt_tokens :])]
            known = _shared(cached.tokens.get(at, []), text[:-1])
            while (stop := known + forward.batch_tokens) < len(text):  # a long prompt, a part at a time
                yield from self._logits(forward, [Row(text[known:stop], self._edit, slots[:stop])])
                known = stop
            rows.append(Row(text[known:], self._edit, slots[: len(text)]))
            cached.tokens[at] = text
        return rows

    def _logits(self, forward: Forward, rows: Sequence[Row]) -> Task[Tensor]:
        if self._pooled:
            return (yield from forward.pooled_logits(rows, last_places(rows)))
        yield 0
        return forward.logits(forward.hidden_states(rows)[last_places(rows)])


def _shared(one: list[int], other: list[int]) -> int:
    """How many tokens two texts begin with alike. As a rule one is the other's beginning."""
    count = min(len(one), len(other))
    if one[:count] == other[:count]:
        return count
    return next(at for at in range(count) if one[at] != other[at])


def mixer_for(
    twins: Twins,
    tokenizer: Tokenizer,
    text: str,
    encode: Callable[[dict[str, str]], Sequence[int]],
    prompt_tokens: int,
    edit: Edit | None,
    pooled: bool = True,
) -> Mixer | None:
    """None unless the text names a group. `encode` gives the tokens of the prompt's twin under a swap."""
    if not (swaps := twins.swaps(text)):
        return None
    return Mixer(tokenizer, twins, swaps, list(map(encode, swaps)), prompt_tokens, edit, pooled)
