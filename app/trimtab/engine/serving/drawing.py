"""One step of generation: a forward pass, logits processors, sampling, and the controllers' reviews."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from torch import OutOfMemoryError, Tensor

from trimtab.engine.inspector import last_places
from trimtab.engine.sampling import NOT_FINITE, Draw
from trimtab.engine.serving import guessing
from trimtab.engine.serving.channel import Message
from trimtab.engine.serving.choice import Choice, Request
from trimtab.engine.serving.scheduler import Batch
from trimtab.engine.step.attention import line_index
from trimtab.engine.step.runner import Execute, Runner, Steps
from trimtab.engine.tasks import Task
from trimtab.engine.writer import Logprobs, Review, Ruling
from trimtab.errors import ComputationFailed, OutOfMemory, OutputNotFinite, TrimtabError

log = logging.getLogger(__name__)

_Drawn: TypeAlias = tuple[int, Logprobs | None]


def step(
    runner: Runner, steps: Steps, batch: Batch
) -> tuple[list[Message], dict[Request, Task[list[Message]]]]:
    """Run one step.

    Return the messages to send now, and for each request that its logits processor paused, the task that
    finishes its step. If the step runs out of memory, no choice has changed, and it can be retried with
    fewer.
    """
    if steps.guess and (count := guessing.count(batch)):
        choices = [choice for choice, _ in batch]
        return _check_guesses(runner, steps.execute, choices, guessing.guess(steps.guess, choices, count)), {}
    rows = [choice.row(count) for choice, count in batch]
    ends = zip(batch, last_places(rows), strict=True)
    last = {choice: place for (choice, count), place in ends if choice.cached + count == len(choice.tokens)}
    choices = list(last)
    logits, tokens = steps.execute(rows, list(last.values()), [choice.draw for choice in choices])
    drawn = zip(choices, _with_logprobs(choices, logits, tokens), strict=True)
    for choice, count in batch:
        choice.cached += count

    processed: dict[Request, list[int]] = defaultdict(list)
    for row, choice in enumerate(choices):
        if choice.request.logits_processor:
            processed[choice.request].append(row)
    failures: list[Message] = []
    paused = {}
    for request, its in processed.items():
        try:
            # A request's rows are mostly neighbours, and a view spares a copy of its logits at every step.
            own = [choices[row] for row in its], logits[line_index(its, runner.device)]
            if rest := _process_logits(runner, request, *own, [tokens[row] for row in its]):
                paused[request] = rest
        except Exception:
            failures.append((request, _processor_failed()))
    going = {choice: token for choice, token in drawn if not choice.request.paused}
    return failures + _draft(going), paused


def _check_guesses(
    runner: Runner, execute: Execute, choices: Sequence[Choice], draws: Sequence[Sequence[Draw]]
) -> list[Message]:
    """Make all of the choices' draws in one pass, and keep each choice's until its text takes another turn.

    That is after a wrong guess, or a controller's rewind.
    """
    depth, messages = len(draws[0]), list[Message]()
    rows = [guessing.row_of(choice, its[-1], depth) for choice, its in zip(choices, draws, strict=True)]
    logits, tokens = execute(rows, range(depth * len(rows)), [draw for its in draws for draw in its])
    drawn = _with_logprobs([choice for choice in choices for _ in range(depth)], logits, tokens)
    for turn in range(depth):
        failed = {request for request, item in messages if isinstance(item, Exception)}
        going = {
            choice: drawn[at * depth + turn]
            for at, choice in enumerate(choices)
            if choice.draw == draws[at][turn] and not (choice.over or choice.request in failed)
        }
        for choice in going:
            choice.cached += 1
        messages += _draft(going)
    return messages


def _process_logits(
    runner: Runner, request: Request, choices: Sequence[Choice], logits: Tensor, tokens: list[int]
) -> Task[list[Message]] | None:
    """Call a request's logits processor on its choices' logits, [B, V], and the tokens drawn from them.

    If the processor has work, pause the request and return the task that finishes its step. Otherwise return
    None.
    """
    assert request.logits_processor
    request.paused = True
    draws = [choice.draw for choice in choices]
    task = request.logits_processor.process(runner, draws, logits, tokens)
    request.paused = task is not None

    def rest_of_step(work: Task[None]) -> Task[list[Message]]:
        try:
            yield from work
        except (TrimtabError, OutOfMemoryError):
            raise
        except Exception:
            raise _processor_failed() from None
        request.paused = False
        return _draft(dict(zip(choices, _with_logprobs(choices, logits, tokens), strict=True)))

    return rest_of_step(task) if task else None


def _processor_failed() -> ComputationFailed:
    log.exception("A logits processor failed")
    return ComputationFailed("The next token could not be balanced or mixed.")


def _draft(drawn: Mapping[Choice, _Drawn]) -> list[Message]:
    """Add each drawn token to its choice, have the controllers judge, and return what may now be sent."""
    messages: list[Message] = []
    rulings: dict[Choice, Ruling | Review] = {}
    for choice, (token, logprobs) in drawn.items():
        if token == NOT_FINITE:
            messages.append((choice.request, OutputNotFinite()))
            continue
        choice.draft(token, logprobs)
        with _judging(choice, messages):
            rulings[choice] = choice.review()
    for choice, ruling in rulings.items():
        with _judging(choice, messages):
            messages += (
                (choice.request, one) for one in choice.settle(ruling() if callable(ruling) else ruling)
            )
    return messages


@contextmanager
def _judging(choice: Choice, messages: list[Message]) -> Iterator[None]:
    """A controller's failure ends its own request, and no other."""
    try:
        yield
    except OutOfMemoryError:
        log.exception("A controller ran out of memory")
        messages.append((choice.request, OutOfMemory()))
    except Exception:
        log.exception("A controller failed")
        withheld = ComputationFailed("The text could not be checked, so the rest of it is withheld.")
        messages.append((choice.request, withheld))


def _with_logprobs(choices: Sequence[Choice], logits: Tensor, tokens: Sequence[int]) -> list[_Drawn]:
    tops = [choice.request.options.logprobs for choice in choices]
    found: dict[int, Logprobs] = {}
    for top in set(tops) - {None}:
        rows = [row for row in range(len(choices)) if tops[row] == top]
        found.update(
            zip(rows, Logprobs.of(logits[rows], [tokens[row] for row in rows], top or 0), strict=True)
        )
    return [(token, found.get(row)) for row, token in enumerate(tokens)]
