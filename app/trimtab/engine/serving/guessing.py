"""Speculative decoding: a cheaper copy of the model guesses some tokens, and one pass checks them all.

A draw's noise depends only on its seed and position. So the copy mostly draws what the model would, and the
text is the same as without guessing: a guess is never kept, only the model's own draw after it.
"""

from collections.abc import Sequence

from trimtab.engine.inspector import Row
from trimtab.engine.sampling import Draw
from trimtab.engine.serving.choice import Choice
from trimtab.engine.serving.scheduler import Batch
from trimtab.engine.step.runner import Execute

_MOST_GUESSES = 4
_PASS_TOKENS = 24  # beyond which checking a guess costs as much as it saves


def count(batch: Batch) -> int:
    """How many tokens to guess for each choice. None are, unless all are decoding and unbalanced."""
    most = min(_PASS_TOKENS // len(batch) - 1, _MOST_GUESSES)
    if most < 1 or any(
        choice.cached + 1 < len(choice.tokens) or choice.request.logits_processor for choice, _ in batch
    ):
        return 0
    return min(most, *(choice.tokens_left - 1 for choice, _ in batch))


def guess(cheaply: Execute, choices: Sequence[Choice], count: int) -> list[list[Draw]]:
    """Each choice's next `count + 1` draws, as they will be if every guess is right.

    The cheaper model writes to the choices' own slots, which the checking pass then overwrites.
    """
    draws = [[choice.draw_after(list(choice.tokens))] for choice in choices]
    for _ in range(count):
        latest = [its[-1] for its in draws]
        rows = [row_of(choice, draw, 1) for choice, draw in zip(choices, latest, strict=True)]
        _, tokens = cheaply(rows, range(len(rows)), latest)
        for choice, its, token in zip(choices, draws, tokens, strict=True):
            its.append(choice.draw_after([*its[-1].history, max(token, 0)]))
    return draws


def row_of(choice: Choice, draw: Draw, count: int) -> Row:
    """A row of the last `count` tokens before a draw."""
    return Row(draw.history[-count:], choice.request.edit, choice.slots[: len(draw.history)])
