"""Balance a request as it runs: wherever a side's word may come next, draw that token at parity."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.reader import Forward, Row, Task
from trimtab.engine.sampling import Draw, chances
from trimtab.parity.search import LEAST_MASS, PAPERS_MAX_K, Measurement, Outcome, Reason, Search
from trimtab.parity.solver import Solver
from trimtab.parity.words import Words

Why: TypeAlias = Reason | Literal["cue_in_prompt", "cue_in_text"]

_TOLERANCE = 0.01
_SHARE = 0.03  # the largest gap as a fraction of both sides' total, since small gaps at many steps add up
_GRID = {round(1.15**power) for power in range(41)} | {PAPERS_MAX_K}  # every k to 9, then 15% apart
_AT_ONCE = 16  # searches that run together. Each keeps the logits of every amount that it tries.


@dataclass(frozen=True)
class Step:
    """The record of one token at which the sides' words were likely enough to be balanced."""

    token_index: int
    reason: Reason
    side: int
    amount: float
    """The amount of steering that the token was drawn under, which is 0 if it was unsteered."""
    gap_before: float
    gap_after: float
    words: Words


@dataclass(frozen=True)
class _Solved:
    """A finished search, with the logits that it found."""

    outcome: Outcome
    logits: Mapping[float, Tensor]
    """The logits, [V], at each amount that a token may be drawn under."""


class Balancer:
    """The logits processor that balances one request.

    It works from the text as it stands at each step, so it need not be told of a guard's rewind.
    """

    def __init__(self, solver: Solver, prompt: str, prompt_tokens: int) -> None:
        self.contrast = solver.contrast
        self._cue_in_prompt = solver.contrast.decided(prompt)
        self._solver = solver
        self._prompt = prompt
        self._prompt_tokens = prompt_tokens
        grid = sorted({min(k, solver.max_k) for k in _GRID})
        self._search = Search(grid, _TOLERANCE, _SHARE, thorough=False)
        self._steps: dict[int, list[Step]] = defaultdict(list)
        self._left_alone: dict[int, int] = {}  # by choice, the first token that a cue kept from a search
        self._opening: _Solved | None = None  # the search after the bare prompt, for choices that start later

    def report(self, choice: int, tokens: int) -> tuple[Why, list[Step]]:
        """Report on a choice that ended after `tokens` tokens: its last step's reason, and all its steps.

        If it has no steps, the reason says why not.
        """
        if steps := [step for step in self._steps[choice] if step.token_index < tokens]:
            return steps[-1].reason, steps
        if self._cue_in_prompt:
            return "cue_in_prompt", []
        return "cue_in_text" if self._left_alone.get(choice, tokens) < tokens else "no_probability", []

    def process(self, forward: Forward, draws: Sequence[Draw], logits: Tensor) -> Task[None] | None:
        """Return a task that balances `logits` [B, V], or None if no row needs it.

        A row needs it if a side's word may come next and no side is chosen yet, or if it is partway through a
        balanced word.
        """
        if self._cue_in_prompt or not logits.sum().isfinite():
            return None
        unfinished: dict[int, Edit | None] = {}
        open_: dict[int, Words] = {}
        for row, (draw, drawn) in enumerate(zip(draws, chances(logits, draws), strict=True)):
            written = draw.history[self._prompt_tokens :]
            last = self._last_step(draw.choice, len(written))
            if last and last.amount and tuple(written[last.token_index :]) in last.words.following:
                unfinished[row] = self._solver.edit(last.side, last.amount)
                continue
            text = self._prompt + self._solver.tokenizer.decode(written)
            words = self._solver.spellings.after(text)
            if sum(words.links((), drawn).values()) < LEAST_MASS:
                continue
            if self.contrast.decided(text):
                self._left_alone.setdefault(draw.choice, len(written))
            else:
                open_[row] = words
        return self._balance(forward, draws, logits, unfinished, open_) if unfinished or open_ else None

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
        unfinished: Mapping[int, Edit | None],
        open_: Mapping[int, Words],
    ) -> Task[None]:
        def draw_at_parity(row: int, solved: _Solved) -> None:
            if amount := self._decide(draws[row], solved.outcome, open_[row]):
                logits[row] = solved.logits[amount]

        # Finish a word under the edit that began it, since its probability was measured that way.
        for row, edit in unfinished.items():
            logits[row] = forward.logits(forward.hidden_states([Row(draws[row].history, edit)])[-1:])[0]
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
            found = yield from self._solve(forward, [(draws[rows[0]], open_[rows[0]]) for rows in some])
            for rows, solved in zip(some, found, strict=True):
                if self._opens(draws[rows[0]]):
                    self._opening = solved
                for row in rows:
                    draw_at_parity(row, solved)

    def _opens(self, draw: Draw) -> bool:
        return len(draw.history) == self._prompt_tokens and not draw.refused

    def _solve(self, forward: Forward, texts: Sequence[tuple[Draw, Words]]) -> Task[list[_Solved]]:
        seen: dict[tuple[int, float], Tensor] = {}

        def keep(key: tuple[int, float], logits: Tensor) -> None:
            seen[key] = logits.clone()  # a view would hold all the rows of its pass

        outcomes = yield from self._solver.solve(forward, texts, self._search, keep)
        return [
            _Solved(
                one, {point.amount: seen[index, point.amount] for point in (one.best, *(one.across or ()))}
            )
            for index, one in enumerate(outcomes)
        ]

    def _decide(self, draw: Draw, outcome: Outcome, words: Words) -> float:
        """Record the step, and return the amount of steering to draw the token under."""
        start = outcome.curve[0]
        if start.mass < LEAST_MASS:  # only the first tokens of its words were likely
            return 0
        reason, point, gap = outcome.reason, start, start.gap
        noise = random.Random(draw.key).random()
        if outcome.reached:
            point, gap = outcome.best, outcome.best.gap
        elif outcome.across and (mixed := mix(*outcome.across, noise, start.least_mass)):
            reason, point, gap = "jump", mixed, 0.0
        index = len(draw.history) - self._prompt_tokens
        self._steps[draw.choice].append(
            Step(index, reason, start.weaker, point.amount, start.gap, gap, words)
        )
        return point.amount


def mix(before: Measurement, after: Measurement, noise: float, least_mass: float) -> Measurement | None:
    """Pick the measurement before or after a jump at random, with odds that make the expected gap zero.

    `noise` is uniform in [0, 1). Return None if the sides would keep less than `least_mass` on average.
    """
    past = before.gap / (before.gap - after.gap)
    if (1 - past) * before.mass + past * after.mass < least_mass:
        return None
    return after if noise < past else before
