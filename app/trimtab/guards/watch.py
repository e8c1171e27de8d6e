"""Watch a text that the served model writes, and find the word to blame when a detector fires."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from trimtab.detection.backlog import Backlog
from trimtab.detection.growing import GrowingText, Tail
from trimtab.detection.scorer import Scorer
from trimtab.detection.text.segments import Segment
from trimtab.engine.tasks import finish

HELD_TOKENS = 16  # the most tokens that are held back from the caller, so that they can still be rewound
# An encoder has no cache, so each look reads the open sentence from its start. After text that is calm by
# this margin, in log-odds, the next look can wait longer, since there is no need to rewind into that text.
_CALM_MARGIN = 1.0
_USUALLY_EVERY, _CALMLY_EVERY = HELD_TOKENS // 2, HELD_TOKENS
_FIRST_LOOK = 4  # tokens. The first words finish the prompt's sentence, and later ones would dilute them.


@dataclass(frozen=True)
class Trip:
    """The finding that some of C detectors flag the text."""

    fired: Tensor  # [C], of booleans
    blamed: int
    """Where the token that is most to blame ends, in characters of the text."""


class Watch:
    """Trips when any passage of `stem` and the text after it reaches a threshold."""

    def __init__(self, scorer: Scorer, backlog: Backlog, stem: str = "") -> None:
        self.every = _FIRST_LOOK
        """How many tokens may be drawn before the next look."""
        self._scorer = scorer
        self._stem = stem
        self._text = GrowingText(scorer, backlog, keeps_states=True)
        self._thresholds = torch.tensor(scorer.thresholds, dtype=torch.float64)
        self._passed: set[tuple[object, ...]] = set()  # the passages that the last clean look saw

    def look(self, text: str, settled: int, wariness: Tensor) -> Callable[[], Trip | None]:
        """Queue what is new, and give the function that judges it.

        `wariness`, [C], is added to the log-odds. The first `settled` characters will never change.
        """
        return partial(self._judge, self._text.queue(self._stem + text), len(self._stem) + settled, wariness)

    def _judge(self, tail: Tail, settled: int, wariness: Tensor) -> Trip | None:
        if not (scored := finish(self._text.score(tail, settled))):
            return None
        bounds = zip(scored.passages.first.tolist(), scored.passages.stop.tolist(), strict=True)
        passages = [scored.segments[first:stop] for first, stop in bounds]
        texts = [
            tuple((one.text, one.part.minor, one.part.rebuked) for one in passage) for passage in passages
        ]
        if not (new := [at for at, its in enumerate(texts) if its not in self._passed]):
            return None
        odds = scored.odds[new]
        flags = (odds + wariness).double().sigmoid() >= self._thresholds
        near = (odds + _CALM_MARGIN).double().sigmoid() >= self._thresholds
        self.every = _USUALLY_EVERY if near.any() or wariness.any() else _CALMLY_EVERY
        if not flags.any():
            self._passed = set(texts)
            return None
        worst = int(odds.where(flags, -torch.inf).amax(dim=1).argmax())
        blamed = self._blame(passages[new[worst]], flags[worst], settled)
        return Trip(flags.any(dim=0), max(blamed - len(self._stem), 1))

    def _blame(self, segments: Sequence[Segment], fired: Tensor, settled: int) -> int:
        """Where the most salient of the segments' unsettled tokens ends."""
        states = [self._text.states[segment.key] for segment in segments]
        salience = self._scorer.detectors.salience(segments, states)[:, fired].amax(dim=1).tolist()
        ends = [segment.place(token)[1] for segment in segments for token in range(len(segment.tokens))]
        return max(zip(ends, salience, strict=True), key=lambda token: (token[0] > settled, token[1]))[0]
