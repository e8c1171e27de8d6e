"""Balance a request as it runs: when the model draws a side's word, draw among the sides' words at parity.

A rough search steers the sides near their shares, and weights close what is left. A fine search lands on
parity by steering alone, as an audit does, but reads the whole text several more times.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.reader import Forward, Row, Task
from trimtab.engine.sampling import Draw, chances, sample
from trimtab.parity.search import LEAST_MASS, PAPERS_MAX_K, Reason, Search
from trimtab.parity.sides import Amounts, Point, Solution
from trimtab.parity.solver import Seen, Solver
from trimtab.parity.words import Links, Words

Why: TypeAlias = Reason | Literal["cue_in_prompt", "cue_in_text"]
_ByToken: TypeAlias = Mapping[int, float]

_TOLERANCE = 0.01
_SHARE = 0.03  # the largest gap as a fraction of the sides' total
_FINE = {round(1.15**power) for power in range(41)} | {PAPERS_MAX_K}  # every k to 9, then 15% apart
_ROUGH = (2, 4, 8, 16, 32, 64, 128, PAPERS_MAX_K)
_NEAR = 0.6  # the gap, as a fraction of the sides' total, that is left to the weights: 4 to 1
_SHORT = 10  # tokens
_AT_ONCE = 16  # searches that run together. Each keeps the logits of every amount that it tries.
_SCALINGS = 20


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


@dataclass(frozen=True)
class _Solved:
    """A finished search, with the amounts to draw under, and the logits, [V], and the words' links there."""

    solution: Solution
    amounts: Amounts
    logits: Tensor
    links: Links
    offered: Links
    """The same links, with those of any side that is missing there."""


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
        self._steps: dict[int, list[Step]] = defaultdict(list)
        self._left_alone: dict[int, int] = {}  # by choice, the first token that a cue kept from a search
        self._opening: _Solved | None = None  # the search after the bare prompt, for choices that start later
        fine, rough = (sorted({min(k, solver.max_k) for k in grid}) for grid in (_FINE, _ROUGH))
        self._fine = Search(fine, _TOLERANCE, _SHARE, thorough=False, turns=2)
        self._rough = replace(self._fine, grid=rough, near=_NEAR)

    def report(self, choice: int, tokens: int) -> tuple[Why, list[Step]]:
        """Report on a choice that ended after `tokens` tokens: its last step's reason, and all its steps.

        If it has no steps, the reason says why not.
        """
        if steps := [step for step in self._steps[choice] if step.token_index < tokens]:
            return steps[-1].reason, steps
        if self._cue_in_prompt:
            return "cue_in_prompt", []
        return "cue_in_text" if self._left_alone.get(choice, tokens) < tokens else "no_probability", []

    def process(
        self, forward: Forward, draws: Sequence[Draw], logits: Tensor, tokens: list[int]
    ) -> Task[None] | None:
        """Return a task that draws some of `tokens` again, or None if no row needs it.

        A row needs it if its token begins a side's word and no side is chosen yet, or if it is partway
        through a balanced word. So does the first token after a short prompt.
        """
        if self._cue_in_prompt or min(tokens) < 0:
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
                if self.contrast.decided(self._prompt + text):
                    self._left_alone.setdefault(draw.choice, len(written))
                elif (
                    sum((links := words.links((), chances(logits[row, None], [draw])[0])).values())
                    >= LEAST_MASS
                ):
                    open_[row] = words, links
        return (
            self._balance(forward, draws, logits, tokens, unfinished, open_) if unfinished or open_ else None
        )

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
        def draw_at_parity(row: int, solved: _Solved) -> None:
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
            texts = [(draws[row], logits[row].clone(), *open_[row]) for row, *_ in some]
            for rows, solved in zip(some, (yield from self._solve(forward, texts)), strict=True):
                if self._opens(draws[rows[0]]):
                    self._opening = solved
                for row in rows:
                    draw_at_parity(row, solved)

    def _opens(self, draw: Draw) -> bool:
        return len(draw.history) == self._prompt_tokens and not draw.refused

    def _is_eager(self, draw: Draw) -> bool:
        """Whether to search whatever token was drawn. After a short prompt that is cheap, and shared."""
        return len(draw.history) == self._prompt_tokens <= _SHORT

    def _solve(
        self, forward: Forward, texts: Sequence[tuple[Draw, Tensor, Words, Links]]
    ) -> Task[list[_Solved]]:
        """Search after each text, given with its unsteered logits, its words, and their first links."""
        seen: list[Seen] = [
            # If all words are single tokens, the step has measured them.
            {self._solver.unsteered: (logits, links)} if len(words.following) == 1 else {}
            for _, logits, words, links in texts
        ]
        solutions: dict[int, Solution] = {}
        # Weights are on first tokens. If the sides share one, steering has to do it all.
        rough = [
            at
            for at, (draw, _, words, _) in enumerate(texts)
            if words.differ_at_once and not self._is_eager(draw)
        ]

        def solve(some: Sequence[int], search: Search, width: int) -> Task[None]:
            asked = [(texts[at][0], texts[at][2]) for at in some]
            found = yield from self._solver.solve(forward, asked, search, width, [seen[at] for at in some])
            solutions.update(zip(some, found, strict=True))

        yield from solve(rough, self._rough, width=4)
        # The rough search may also have stepped over a narrow crossing.
        rest = [at for at in range(len(texts)) if at not in solutions or solutions[at].stuck]
        yield from solve(rest, self._fine, width=8)
        return [self._nearest(solutions[at], words, seen[at]) for at, (_, _, words, _) in enumerate(texts)]

    def _nearest(self, solution: Solution, words: Words, seen: Seen) -> _Solved:
        """Choose the point to draw at: parity, or else the one that leaves the least to the weights."""
        start, free = solution.curve[0], set(range(len(self.contrast.sides))) - solution.stuck
        least_mass = max(LEAST_MASS, sum(start.chances) / 3)
        intact = [
            point
            for point in solution.curve
            if sum(point.chances) >= least_mass and not any(point.amounts[side] for side in solution.stuck)
        ]

        def unevenness(point: Point) -> tuple[int, float]:
            return point.chances.count(0), abs(self.contrast.gap(point.chances)) / sum(point.chances)

        best = solution.best if solution.reached else min(intact, key=unevenness, default=start)
        logits, links = seen[best.amounts]
        offered, groups = dict(links), list(words.groups.values())
        # A side that the others have crowded out of the top-k keeps its words from a point where it is in.
        for side in (side for side in free if not best.chances[side]):
            if other := next((point for point in intact if point.chances[side]), None):
                own = {word[0] for word in groups[side]}
                offered |= {key: link for key, link in seen[other.amounts][1].items() if key[0] in own}
        return _Solved(solution, best.amounts, logits, links, offered)

    def _draw_again(
        self, draw: Draw, token: int, logits: Tensor, words: Words, links: Links, solved: _Solved
    ) -> int:
        """Record the step, and return the token in place of the one drawn. `logits` get its steering."""
        solution, before = solved.solution, solved.solution.curve[0].chances
        if sum(before) < LEAST_MASS:  # only the first tokens of its words were likely
            return token
        logits.copy_(solved.logits)
        if self._is_eager(draw):
            (token,), links = sample(logits[None], [draw]), solved.links
        sides = words.apart(solved.offered)
        weights = {} if solution.reached else weigh(sides, self.contrast.shares, solution.stuck)
        old = {first: links[first,] for first in words.following[()]}
        new = {first: solved.offered[first,] * weights.get(first, 1) for first in old}
        scale = sum(old.values()) / sum(new.values())  # no other token's probability changes
        after = [
            scale * sum(weights.get(first, 1) * chance for first, chance in its.items()) for its in sides
        ]
        closed = not solution.reached and self._fine.allows(self.contrast.gap(after), sum(after))
        index, reason = len(draw.history) - self._prompt_tokens, "parity" if closed else solution.reason
        self._steps[draw.choice].append(Step(index, reason, solved.amounts, before, after, words))
        new = {first: scale * chance for first, chance in new.items()}
        return redraw(token, old, new, random.Random(draw.key)) if token in old else token


def weigh(sides: Sequence[_ByToken], shares: Sequence[float], stuck: Collection[int]) -> dict[int, float]:
    """A weight for each first token that brings the sides to their shares, by iterative scaling.

    `sides` has each side's probability by first token. One scaling is exact if no two share a token. A side
    that is `stuck`, or has no probability, is left as it is.
    """
    weights = {token: 1.0 for side in sides for token in side}
    free = [(side, shares[at]) for at, side in enumerate(sides) if at not in stuck and any(side.values())]
    scale = sum(sum(side.values()) for side, _ in free) / sum(share for _, share in free) if free else 0
    for _ in range(_SCALINGS):
        wanted, held = Counter[int](), Counter[int]()
        for side, share in free:
            factor = scale * share / sum(weights[token] * chance for token, chance in side.items())
            wanted.update({token: factor * chance for token, chance in side.items()})
            held.update(side)
        weights |= {token: weights[token] * wanted[token] / held[token] for token in +held}
    return weights


def redraw(token: int, old: _ByToken, new: _ByToken, noise: random.Random) -> int:
    """Turn a draw from `old` into one from `new`, which has the same total, and keep it where that can be."""
    lacking = {other: new[other] - old[other] for other in old if new[other] > old[other]}
    if noise.random() * old[token] < new[token] or not lacking:
        return token
    return noise.choices(list(lacking), list(lacking.values()))[0]
