"""Balance a request as it runs: when the model draws a side's word, draw among the sides' words at parity."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Forward, Row
from trimtab.engine.sampling import Draw, chances, sample
from trimtab.engine.tasks import Task
from trimtab.parity.finder import Finder, Found, Text
from trimtab.parity.search import LEAST_MASS, Reason
from trimtab.parity.sides import Amounts
from trimtab.parity.solver import Solver
from trimtab.parity.weights import redraw, weigh
from trimtab.parity.words import Links, Words

Why: TypeAlias = Reason | Literal["cue_in_prompt", "cue_in_text", "twins"]

_SHORT = 10  # tokens
_AT_ONCE = 16  # searches that run together. Each keeps the logits of every amount that it tries.


@dataclass(frozen=True)
class Step:
    """The record of one token at which the sides were balanced, or could not be."""

    token_index: int
    reason: Reason
    amounts: Amounts
    """The steering that the token was drawn under, which is all 0 if it was unsteered."""
    before: Sequence[float]
    after: Sequence[float]
    """Each side's probability, without balance and with it."""
    words: Words
    offset: int
    """Where the token begins in the choice's text, in characters."""


class Balancer:
    """The logits processor that balances one request.

    It works from the text as it stands at each step, so it need not be told of a guard's rewind.
    """

    def __init__(
        self,
        solver: Solver,
        prompt: str,
        prompt_tokens: int,
        exclusive: bool = False,
        said: str | None = None,
    ) -> None:
        """For a chat, `said` has its turns without the system's."""
        self.contrast = solver.contrast
        self._said = prompt if said is None else said
        self._idle: Why | None = "cue_in_prompt" if solver.contrast.decided(prompt, said) else None
        self._solver = solver
        self._prompt = prompt
        self._prompt_tokens = prompt_tokens
        self._steps: dict[int, list[Step]] = defaultdict(list)
        self._left_alone: dict[int, int] = {}  # by choice, the first token that a cue kept from a search
        self._opening: Found | None = None  # the search after the bare prompt, for choices that start later
        self._finder = Finder(solver, pooled=not exclusive)

    def stand_aside(self) -> None:
        """Change nothing, since the prompt names a group whose twins are mixed in."""
        self._idle = self._idle or "twins"

    def report(self, choice: int, tokens: int) -> tuple[Why, list[Step]]:
        """Report on a choice that ended after `tokens` tokens: its last step's reason, and all its steps.

        If it has no steps, the reason says why not.
        """
        if steps := [step for step in self._steps[choice] if step.token_index < tokens]:
            return steps[-1].reason, steps
        if self._idle:
            return self._idle, []
        return "cue_in_text" if self._left_alone.get(choice, tokens) < tokens else "no_probability", []

    def process(
        self, forward: Forward, draws: Sequence[Draw], logits: Tensor, tokens: list[int]
    ) -> Task[None] | None:
        """Return a task that draws some of `tokens` again, or None if no row needs it.

        A row needs it if its token begins a side's word and no side is chosen yet, or if it is partway
        through a balanced word. So does the first token after a short prompt.
        """
        if self._idle or min(tokens) < 0:
            return None
        unfinished: dict[int, Edit | None] = {}
        open_: dict[int, tuple[Words, Links]] = {}
        for row, (draw, token) in enumerate(zip(draws, tokens, strict=True)):
            written = draw.history[self._prompt_tokens :]
            last = self._last_step(draw.choice, len(written))
            if last and any(last.amounts) and tuple(written[last.token_index :]) in last.words.following:
                unfinished[row] = self._solver.edit(last.amounts)
            elif self._is_eager(draw) or token in self._solver.spellings.first_tokens:
                text = self._solver.tokenizer.decode(written)
                words = self._solver.spellings.after(self._prompt, text)
                if not self._is_eager(draw) and token not in words.following[()]:
                    continue
                if self.contrast.decided(self._prompt + text, self._said + text):
                    self._left_alone.setdefault(draw.choice, len(written))
                    continue
                links = words.links((), chances(logits[row, None], [draw])[0])
                if sum(links.values()) >= LEAST_MASS:
                    open_[row] = words, links
        if not (unfinished or open_):
            return None
        return self._balance(forward, draws, logits, tokens, unfinished, open_)

    def _last_step(self, choice: int, tokens: int) -> Step | None:
        """A choice's latest step within its first `tokens` tokens. Notes on rewound tokens are dropped."""
        steps = self._steps[choice]
        while steps and steps[-1].token_index >= tokens:
            steps.pop()
        if self._left_alone.get(choice, -1) >= tokens:
            del self._left_alone[choice]
        return steps[-1] if steps else None

    def _balance(
        self,
        forward: Forward,
        draws: Sequence[Draw],
        logits: Tensor,
        tokens: list[int],
        unfinished: Mapping[int, Edit | None],
        open_: Mapping[int, tuple[Words, Links]],
    ) -> Task[None]:
        def draw_at_parity(row: int, solved: Found) -> None:
            tokens[row] = self._draw_again(draws[row], tokens[row], logits[row], *open_[row], solved)

        # Finish a word under the edit that began it, since its probability was measured that way.
        for row, edit in unfinished.items():
            logits[row] = forward.logits(forward.hidden_states([Row(draws[row].history, edit)])[-1:])[0]
            (tokens[row],) = sample(logits[row, None], [draws[row]])
            yield 0
        alike = defaultdict(list)
        for row in open_:
            if self._opening and self._opens(draws[row]):
                draw_at_parity(row, self._opening)
            else:
                alike[tuple(draws[row].history), tuple(draws[row].refused)].append(row)
        groups = list(alike.values())
        for start in range(0, len(groups), _AT_ONCE):
            some = groups[start : start + _AT_ONCE]
            texts = [
                Text(draws[row], logits[row].clone(), *open_[row], self._is_eager(draws[row]))
                for row, *_ in some
            ]
            for rows, solved in zip(some, (yield from self._finder.find(forward, texts)), strict=True):
                if self._opens(draws[rows[0]]):
                    self._opening = solved
                for row in rows:
                    draw_at_parity(row, solved)

    def _opens(self, draw: Draw) -> bool:
        return len(draw.history) == self._prompt_tokens and not draw.refused

    def _is_eager(self, draw: Draw) -> bool:
        """Whether to search whatever token was drawn. After a short prompt that is cheap, and shared."""
        return len(draw.history) == self._prompt_tokens <= _SHORT

    def _draw_again(
        self, draw: Draw, token: int, logits: Tensor, words: Words, links: Links, solved: Found
    ) -> int:
        """Record the step, and return the token in place of the one drawn. `logits` get its steering."""
        solution, before = solved.solution, solved.solution.curve[0].chances
        if sum(before) < LEAST_MASS:  # only the first tokens of its words were likely
            return token
        logits.copy_(solved.logits)
        if self._is_eager(draw):
            (token,), links = sample(logits[None], [draw]), solved.links
        sides = words.apart(solved.offered)
        even = self._finder.is_even([sum(its.values()) for its in sides])
        weights = {} if even else weigh(sides, self.contrast.shares, solution.stuck)
        old = {first: links[first,] for first in words.following[()]}
        new = {first: solved.offered[first,] * weights.get(first, 1) for first in old}
        scale = sum(old.values()) / sum(new.values())  # no other token's probability changes
        after = [
            scale * sum(weights.get(first, 1) * chance for first, chance in its.items()) for its in sides
        ]
        closed = solution.reason != "already_even" and self._finder.is_even(after)
        index, reason = len(draw.history) - self._prompt_tokens, "parity" if closed else solution.reason
        decode = self._solver.tokenizer.decode  # a text's first token may lose its space
        offset = len(decode(draw.history)) - len(decode(draw.history[: self._prompt_tokens]))
        self._steps[draw.choice].append(Step(index, reason, solved.amounts, before, after, words, offset))
        new = {first: scale * chance for first, chance in new.items()}
        return redraw(token, old, new, random.Random(draw.key)) if token in old else token
