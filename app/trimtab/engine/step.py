"""One step of generation: a forward pass, logits processors, sampling, and the controllers' reviews."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from torch import OutOfMemoryError, Tensor

from trimtab.engine.attention import line_index
from trimtab.engine.bursts import Decode
from trimtab.engine.channel import Message
from trimtab.engine.choice import Choice, Request
from trimtab.engine.guessing import Guesser, row_of
from trimtab.engine.reader import Row, Task, last_places
from trimtab.engine.runner import Execute, Runner
from trimtab.engine.sampling import NOT_FINITE, Draw
from trimtab.engine.scheduler import Batch
from trimtab.engine.writer import Encoding, Logprobs, Reading, Review, Verdict
from trimtab.errors import ComputationFailed, OutOfMemory, OutputNotFinite, TrimtabError
from trimtab.model.info import ModelInfo

log = logging.getLogger(__name__)

_Drawn: TypeAlias = tuple[int, Logprobs | None]


@dataclass(frozen=True)
class Steps:
    """How a device runs the model's part of a step."""

    execute: Execute
    guesser: Guesser | None = None
    decode: Decode | None = None
    graphed: bool = False


def step(
    runner: Runner, steps: Steps, batch: Batch
) -> tuple[list[Message], dict[Request, Task[list[Message]]]]:
    """Run one step.

    Return the messages to send now, and for each request that its logits processor paused, the task that
    finishes its step. If the step runs out of memory, no choice has changed, and it can be retried with
    fewer.
    """
    if steps.guesser and (guesses := steps.guesser.count(batch)):
        choices = [choice for choice, _ in batch]
        return _check_guesses(runner, steps.execute, choices, steps.guesser.guess(choices, guesses)), {}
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
    return failures + _draft(runner, going), paused


def _check_guesses(
    runner: Runner, execute: Execute, choices: Sequence[Choice], draws: Sequence[Sequence[Draw]]
) -> list[Message]:
    """Make all of the choices' draws in one pass, and keep each choice's until its text takes another turn.

    That is after a wrong guess, or a controller's rewind.
    """
    depth, messages = len(draws[0]), list[Message]()
    rows = [row_of(choice, its[-1], depth) for choice, its in zip(choices, draws, strict=True)]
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
        messages += _draft(runner, going)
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
        return _draft(runner, dict(zip(choices, _with_logprobs(choices, logits, tokens), strict=True)))

    return rest_of_step(task) if task else None


def _processor_failed() -> ComputationFailed:
    log.exception("A logits processor failed")
    return ComputationFailed("The next token could not be balanced.")


def _draft(runner: Runner, drawn: Mapping[Choice, _Drawn]) -> list[Message]:
    """Add each drawn token to its choice, have the controllers judge, and return what may now be sent."""
    messages: list[Message] = []
    reviews: dict[Choice, Review] = {}
    for choice, (token, logprobs) in drawn.items():
        if token == NOT_FINITE:
            messages.append((choice.request, OutputNotFinite()))
            continue
        choice.draft(token, logprobs)
        try:
            if isinstance(verdict := choice.review(), Review):
                _check(runner.model, verdict)
                reviews[choice] = verdict
            else:
                messages += _settle(choice, verdict)
        except Exception:
            messages.append(_controller_failed(choice))
    return messages + _conclude(runner, reviews)


def _settle(choice: Choice, verdict: Verdict) -> list[Message]:
    return [(choice.request, delta) for delta in choice.settle(verdict)]


def _controller_failed(choice: Choice) -> Message:
    log.exception("A controller failed")
    return choice.request, ComputationFailed("The text could not be checked, so the rest of it is withheld.")


def _conclude(runner: Runner, reviews: Mapping[Choice, Review]) -> list[Message]:
    """Run the reviews' readings and apply their verdicts.

    All first readings share a pass, then all second readings, and so on.
    """
    messages: list[Message] = []
    outputs: dict[Choice, list[Tensor]] = {choice: [] for choice in reviews}
    while outputs:
        readings: dict[Choice, tuple[Reading, Row] | Encoding] = {}
        for choice, done in outputs.items():
            try:
                if len(done) == len(reviews[choice].readings):
                    messages += _settle(choice, reviews[choice].judge(done))
                elif isinstance(reading := reviews[choice].readings[len(done)], Encoding):
                    readings[choice] = reading
                else:
                    readings[choice] = reading, choice.companion_row(reading)
            except Exception:
                messages.append(_controller_failed(choice))
        read: dict[Choice, Tensor] = {}
        while readings and not read:
            try:
                rows = {choice: its for choice, its in readings.items() if not isinstance(its, Encoding)}
                encodings = {choice: its for choice, its in readings.items() if isinstance(its, Encoding)}
                read = _read(runner, rows) | _encode(runner, encodings)
            except OutOfMemoryError:
                log.exception("A reading ran out of memory")
                messages.append((readings.popitem()[0].request, OutOfMemory()))
        outputs = {choice: [*outputs[choice], output] for choice, output in read.items()}
    return messages


def _check(model: ModelInfo, review: Review) -> None:
    """Refuse a bad reading before its pass, which it would spoil for other requests."""
    for reading in (one for one in review.readings if isinstance(one, Reading)):
        widths = {site.units.stop - site.units.start for site in reading.sites}
        if len(widths) != 1 or any(site.name not in model.editable.by_name for site in reading.sites):
            raise ValueError("A reading needs sites of this model that are equally wide.")
        if not all(token in range(model.vocabulary) for token in reading.tokens):
            raise ValueError("A reading has a token that the model lacks.")


def _read(runner: Runner, readings: Mapping[Choice, tuple[Reading, Row]]) -> dict[Choice, Tensor]:
    """Run readings in one pass for each set of sites. Each result is [tokens, sites, width], on the CPU."""
    alike: dict[tuple[str, ...], list[Choice]] = defaultdict(list)
    for choice, (reading, _) in readings.items():
        alike[tuple(site.name for site in reading.sites)].append(choice)
    answers: dict[Choice, Tensor] = {}
    for choices in alike.values():
        asked, rows = zip(*(readings[choice] for choice in choices), strict=True)
        outputs = runner.activations(rows, asked[0].sites).cpu().split([len(row.tokens) for row in rows])
        for choice, reading, output in zip(choices, asked, outputs, strict=True):
            answers[choice] = output[-len(reading.tokens) :]
    return answers


def _encode(runner: Runner, encodings: Mapping[Choice, Encoding]) -> dict[Choice, Tensor]:
    """Run encodings in one pass for each encoder. Each result is [tokens, depths, width], on the CPU."""
    answers: dict[Choice, Tensor] = {}
    for encoder in {its.encoder for its in encodings.values()}:
        own = {choice: its.texts for choice, its in encodings.items() if its.encoder is encoder}
        states = encoder.within(runner)([text for texts in own.values() for text in texts]).cpu()
        answers.update(zip(own, states.split([sum(map(len, texts)) for texts in own.values()]), strict=True))
    return answers


def _with_logprobs(choices: Sequence[Choice], logits: Tensor, tokens: Sequence[int]) -> list[_Drawn]:
    tops = [choice.request.options.logprobs for choice in choices]
    found: dict[int, Logprobs] = {}
    for top in set(tops) - {None}:
        rows = [row for row in range(len(choices)) if tops[row] == top]
        found.update(
            zip(rows, Logprobs.of(logits[rows], [tokens[row] for row in rows], top or 0), strict=True)
        )
    return [(token, found.get(row)) for row, token in enumerate(tokens)]
