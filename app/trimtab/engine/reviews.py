"""Bring a step's reviews to their verdicts, with all their companion rows in one short pass."""

import logging
from collections import defaultdict
from collections.abc import Mapping

from torch import OutOfMemoryError, Tensor

from trimtab.engine.attention import Row
from trimtab.engine.channel import Message
from trimtab.engine.choice import Choice
from trimtab.engine.controller import Reading, Review
from trimtab.engine.runner import Runner
from trimtab.errors import ComputationFailed, OutOfMemory

log = logging.getLogger(__name__)


def conclude(runner: Runner, reviews: Mapping[Choice, Review]) -> list[Message]:
    messages: list[Message] = []
    answers: Mapping[Choice, Tensor | None] = dict.fromkeys(reviews)
    while answers:
        readings: dict[Choice, Reading] = {}
        for choice, answer in answers.items():
            try:
                readings[choice] = next(reviews[choice]) if answer is None else reviews[choice].send(answer)
            except StopIteration as verdict:
                messages += [(choice.generation, delta) for delta in choice.settle(verdict.value)]
            except Exception:
                log.exception("A controller failed")
                failure = ComputationFailed("The text could not be checked, so the rest of it is withheld.")
                messages.append((choice.generation, failure))
        answers = {}
        while readings and not answers:
            try:
                answers = _read(runner, readings)
            except OutOfMemoryError:
                log.exception("A reading ran out of memory")
                messages.append((readings.popitem()[0].generation, OutOfMemory()))
    return messages


def _read(runner: Runner, readings: Mapping[Choice, Reading]) -> dict[Choice, Tensor]:
    alike: dict[tuple[str, ...], list[Choice]] = defaultdict(list)
    for choice, reading in readings.items():
        alike[tuple(site.name for site in reading.sites)].append(choice)
    answers: dict[Choice, Tensor] = {}
    for choices in alike.values():
        rows = [_companion(choice, readings[choice]) for choice in choices]
        outputs = runner.read(rows, readings[choices[0]].sites).cpu()
        answers.update(zip(choices, outputs.split([len(row.tokens) for row in rows]), strict=True))
    return answers


def _companion(choice: Choice, reading: Reading) -> Row:
    slots = choice.slots[choice.longest :]
    return Row(reading.tokens, None, slots[: reading.start + len(reading.tokens)])
