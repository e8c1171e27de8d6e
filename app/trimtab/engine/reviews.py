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
from trimtab.model.model import Model

log = logging.getLogger(__name__)


def conclude(runner: Runner, reviews: Mapping[Choice, Review]) -> list[Message]:
    """Whatever a controller gets wrong fails its own request, and no other."""
    messages: list[Message] = []
    answers: Mapping[Choice, Tensor | None] = dict.fromkeys(reviews)
    while answers:
        readings: dict[Choice, tuple[Reading, Row]] = {}
        for choice, answer in answers.items():
            try:
                try:
                    reading = next(reviews[choice]) if answer is None else reviews[choice].send(answer)
                except StopIteration as verdict:
                    messages += [(choice.generation, delta) for delta in choice.settle(verdict.value)]
                else:
                    _check(runner.model, reading)
                    readings[choice] = reading, choice.companion_row(reading)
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


def _check(model: Model, reading: Reading) -> None:
    """Before the pass, which it shares with other requests."""
    widths = {site.units.stop - site.units.start for site in reading.sites}
    if len(widths) != 1 or any(site.name not in model.editable.by_name for site in reading.sites):
        raise ValueError("A reading needs sites of this model that are equally wide.")
    if not all(token in range(model.head.vocabulary) for token in reading.tokens):
        raise ValueError("A reading has a token that the model lacks.")


def _read(runner: Runner, readings: Mapping[Choice, tuple[Reading, Row]]) -> dict[Choice, Tensor]:
    alike: dict[tuple[str, ...], list[Choice]] = defaultdict(list)
    for choice, (reading, _) in readings.items():
        alike[tuple(site.name for site in reading.sites)].append(choice)
    answers: dict[Choice, Tensor] = {}
    for choices in alike.values():
        asked, rows = zip(*(readings[choice] for choice in choices), strict=True)
        outputs = runner.read(rows, asked[0].sites).cpu().split([len(row.tokens) for row in rows])
        for choice, reading, output in zip(choices, asked, outputs, strict=True):
            answers[choice] = output[-len(reading.tokens) :]
    return answers
