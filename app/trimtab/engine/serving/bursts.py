"""Several steps of an unchanged batch in a row, for a device that is faster than Python.

The device keeps the rows' state in arrays, and prepares each step while the one before runs. Nothing is
scheduled or built between those steps, and each choice's tokens are turned into text together.
"""

from collections.abc import Sequence
from itertools import repeat

from trimtab.engine.sampling import NOT_FINITE
from trimtab.engine.serving.channel import Message
from trimtab.engine.serving.choice import Choice
from trimtab.engine.step.runner import Decode
from trimtab.errors import OutputNotFinite


def burst(decode: Decode, choices: Sequence[Choice]) -> list[Message] | None:
    """Add some tokens to each choice, or return None if any needs a step of the ordinary kind."""
    if not choices or not all(choice.only_decodes for choice in choices):
        return None
    rows, draws = [choice.row(1) for choice in choices], [choice.draw for choice in choices]
    if not (steps := decode(rows, draws, [choice.slots for choice in choices])):
        return None
    messages: list[Message] = []
    for choice, tokens in zip(choices, zip(*steps, strict=True), strict=True):
        finite = tokens[: tokens.index(NOT_FINITE)] if NOT_FINITE in tokens else tokens
        messages += zip(repeat(choice.request), choice.extend(finite))
        if finite is not tokens and not choice.over:
            messages.append((choice.request, OutputNotFinite()))
    return messages
