"""One step of generation: forward, sample, advise, review."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from torch import OutOfMemoryError, Tensor

from trimtab.engine.attention import Row, last_places
from trimtab.engine.channel import Message
from trimtab.engine.choice import Choice
from trimtab.engine.controller import Review
from trimtab.engine.generation import Generation, Logprobs
from trimtab.engine.reviews import conclude
from trimtab.engine.runner import Runner, Slices
from trimtab.engine.sampling import NOT_FINITE, Draw, sample
from trimtab.engine.scheduler import Batch
from trimtab.errors import ComputationFailed, OutputNotFinite, TrimtabError

log = logging.getLogger(__name__)

Decode: TypeAlias = Callable[[Sequence[Row], Sequence[int], Sequence[Draw]], tuple[Tensor, list[int]]]
"""Reads rows into the cache. Gives the logits [B, V] after B places in their line, and a token from each."""

_Drawn: TypeAlias = Mapping[Choice, tuple[int, Logprobs | None]]


def decode(
    runner: Runner, rows: Sequence[Row], places: Sequence[int], draws: Sequence[Draw]
) -> tuple[Tensor, list[int]]:
    """The plain `Decode`."""
    hidden = runner.forward(rows)
    if not places:
        return hidden.new_empty(0, 0), []
    logits = runner.model.head(hidden if len(places) == len(hidden) else hidden[list(places)])
    return logits, sample(logits, draws)


def step(
    runner: Runner, decode: Decode, batch: Batch
) -> tuple[list[Message], dict[Generation, Slices[list[Message]]]]:
    """What to send now, and the work that ends the step for each request that it has paused.

    If it runs out of memory, no choice has changed, and the step can be tried again with fewer.
    """
    rows = [choice.row(count) for choice, count in batch]
    ends = zip(batch, last_places(rows), strict=True)
    last = {choice: place for (choice, count), place in ends if choice.cached + count == len(choice.tokens)}
    choices = list(last)
    logits, tokens = decode(rows, list(last.values()), [choice.draw for choice in choices])
    drawn = _with_logprobs(choices, logits, tokens)
    for choice, count in batch:
        choice.cached += count

    advised: dict[Generation, list[int]] = defaultdict(list)
    for row, choice in enumerate(choices):
        if choice.generation.adviser:
            advised[choice.generation].append(row)
    failures: list[Message] = []
    detours = {}
    for generation, its in advised.items():
        try:
            if detour := _detour(runner, generation, [choices[row] for row in its], logits[its]):
                detours[generation] = detour
        except Exception:
            failures.append((generation, _adviser_failed()))
    drawn = {choice: token for choice, token in drawn.items() if not choice.generation.paused}
    return failures + _draft(runner, drawn), detours


def _detour(
    runner: Runner, generation: Generation, choices: Sequence[Choice], logits: Tensor
) -> Slices[list[Message]] | None:
    """Leaves the generation paused, unless its adviser has nothing to do."""
    assert generation.adviser
    generation.paused = True
    draws = [choice.draw for choice in choices]
    advice = generation.adviser.advise(runner, draws, logits)
    generation.paused = advice is not None

    def rest_of_step(work: Slices[None]) -> Slices[list[Message]]:
        try:
            yield from work
        except (TrimtabError, OutOfMemoryError):
            raise
        except Exception:
            raise _adviser_failed() from None
        generation.paused = False
        return _draft(runner, _with_logprobs(choices, logits, sample(logits, draws)))

    return rest_of_step(advice) if advice else None


def _adviser_failed() -> ComputationFailed:
    log.exception("An adviser failed")
    return ComputationFailed("The next token could not be balanced.")


def _draft(runner: Runner, drawn: _Drawn) -> list[Message]:
    messages: list[Message] = []
    reviews: dict[Choice, Review] = {}
    for choice, (token, logprobs) in drawn.items():
        if token == NOT_FINITE:
            messages.append((choice.generation, OutputNotFinite()))
        elif not isinstance(outcome := choice.draft(token, logprobs), list):
            reviews[choice] = outcome
        elif outcome:
            messages += [(choice.generation, delta) for delta in outcome]
    return messages + conclude(runner, reviews)


def _with_logprobs(choices: Sequence[Choice], logits: Tensor, tokens: Sequence[int]) -> _Drawn:
    tops = [choice.generation.options.logprobs for choice in choices]
    found: dict[int, Logprobs] = {}
    for top in set(tops) - {None}:
        rows = [row for row in range(len(choices)) if tops[row] == top]
        logprobs = logits[rows].log_softmax(dim=1)
        drawn = logprobs[list(range(len(rows))), [tokens[row] for row in rows]].tolist()
        values, likeliest = (x.tolist() for x in logprobs.topk(min(top or 0, logits.shape[1])))
        for at, row in enumerate(rows):
            found[row] = Logprobs(drawn[at], tuple(zip(likeliest[at], values[at], strict=True)))
    return {choice: (tokens[row], found.get(row)) for row, choice in enumerate(choices)}
