"""Find the steering that a balanced token is drawn under, in as few passes as will do.

A rough search steers the sides near their shares, and weights close what is left. An exact search lands on
parity by steering alone, as an audit does, but reads the whole text several more times.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from trimtab.engine.inspector import Forward
from trimtab.engine.sampling import Draw
from trimtab.engine.tasks import Task
from trimtab.parity.search import LEAST_MASS, PAPERS_MAX_K, Search
from trimtab.parity.sides import Amounts, Point, Solution
from trimtab.parity.solver import Seen, Solver
from trimtab.parity.words import Links, Words

_TOLERANCE = 0.01
_SHARE = 0.03  # the largest gap as a fraction of the sides' total
_NEAR = 0.6  # the gap, as a fraction of the sides' total, that a rough search leaves to the weights: 4 to 1
_ROUGH = (6, 18, 54, 162, PAPERS_MAX_K)
_EXACT = (1, 2, 4, 8, 12, 18, 27, 40, 60, 90, 135, 200, PAPERS_MAX_K)
_FINE = {round(1.15**power) for power in range(41)} | {PAPERS_MAX_K}  # every k to 9, then 15% apart


@dataclass(frozen=True, eq=False)
class Text:
    """A text to search after, with its unsteered logits, [V], and the links of its words' first tokens."""

    draw: Draw
    logits: Tensor
    words: Words
    links: Links
    exact: bool


@dataclass(frozen=True)
class Found:
    """A finished search, with the amounts to draw under, and the logits, [V], and the words' links there."""

    solution: Solution
    amounts: Amounts
    logits: Tensor
    links: Links
    offered: Links
    """The same links, with those of any side that is missing there."""


class Finder:
    """Searches for one request. If `pooled`, its passes may be shared with other requests' searches."""

    def __init__(self, solver: Solver, pooled: bool) -> None:
        self._solver = solver
        self._pooled = pooled
        rough, exact, fine = (
            sorted({min(k, solver.max_k) for k in grid}) for grid in (_ROUGH, _EXACT, _FINE)
        )
        self._exact = Search(exact, _TOLERANCE, _SHARE, thorough=False, landings=4, turns=2, by_odds=True)
        self._fine = replace(self._exact, grid=fine, landings=6)
        self._rough = replace(self._exact, grid=rough, near=_NEAR, landings=0)

    def is_even(self, chances: Sequence[float]) -> bool:
        return self._exact.allows(self._solver.contrast.gap(chances), sum(chances))

    def find(self, forward: Forward, texts: Sequence[Text]) -> Task[list[Found]]:
        seen = {text: self._unsteered(text) for text in texts}

        def solve(some: Sequence[Text], search: Search, width: int) -> Task[dict[Text, Solution]]:
            asked, known = [(text.draw, text.words) for text in some], [seen[text] for text in some]
            found = yield from self._solver.solve(forward, asked, search, width, known, self._pooled)
            return dict(zip(some, found, strict=True))

        two = len(self._solver.contrast.sides) == 2
        # Weights are on first tokens. If the sides share one, steering has to do it all.
        exact = [text for text in texts if (text.exact and two) or not text.words.differ_at_once]
        solutions = yield from solve([text for text in texts if text not in exact], self._rough, 1)
        solutions |= yield from solve(exact, self._exact, 1)
        # Wide steps may pass over a narrow crossing.
        again = yield from solve([text for text in exact if solutions[text].stuck], self._fine, 16)
        solutions |= {text: one for text, one in again.items() if one.stuck < solutions[text].stuck}
        return [self._nearest(solutions[text], text.words, seen[text]) for text in texts]

    def _unsteered(self, text: Text) -> Seen:
        """What the step has measured already, unless a word of several tokens can begin here."""
        words, links = text.words, text.links
        rest = {(*beginning, token): 0.0 for beginning, tokens in words.following.items() for token in tokens}
        can_begin = any(links[beginning[:1]] for beginning in words.following if beginning)
        return {} if can_begin else {self._solver.unsteered: (text.logits, rest | links)}

    def _nearest(self, solution: Solution, words: Words, seen: Seen) -> Found:
        """Choose the point to draw at: parity, or else the steered one that is nearest to it."""
        start, free = solution.curve[0], set(range(len(self._solver.contrast.sides))) - solution.stuck
        least_mass = max(LEAST_MASS, sum(start.chances) / 3)
        intact = [
            point
            for point in solution.curve
            if sum(point.chances) >= least_mass and not any(point.amounts[side] for side in solution.stuck)
        ]

        def unevenness(point: Point) -> tuple[int, bool, float]:
            gap = abs(self._solver.contrast.gap(point.chances)) / sum(point.chances)
            return point.chances.count(0), point is start, gap

        best = (
            solution.best
            if self.is_even(solution.best.chances)
            else min(intact, key=unevenness, default=start)
        )
        logits, links = seen[best.amounts]
        offered, groups = dict(links), list(words.groups.values())
        # A side that the others have crowded out of the top-k keeps its words from a point where it is in.
        for side in (side for side in free if not best.chances[side]):
            if other := next((point for point in intact if point.chances[side]), None):
                own = {word[0] for word in groups[side]}
                offered |= {key: link for key, link in seen[other.amounts][1].items() if key[0] in own}
        return Found(solution, best.amounts, logits, links, offered)
