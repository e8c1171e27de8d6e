"""Small passes of several tasks, run as one. Most of a small pass's time goes into reading the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from trimtab.engine.inspector import Forward, Row
from trimtab.engine.tasks import Task


@dataclass(eq=False)
class _Wanted:
    rows: Sequence[Row]
    places: Sequence[int]
    logits: Tensor | None = None

    @property
    def tokens(self) -> int:
        return sum(len(row.tokens) for row in self.rows)


class PassPool:
    """Rows that tasks are waiting for. Only the model's thread may use it."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._waiting: list[_Wanted] = []
        self.faster: Callable[[Sequence[Row], Sequence[int]], Tensor | None] = lambda *_: None
        """A backend's way to the same logits, which gives None for a pass that it cannot make."""

    def logits(self, rows: Sequence[Row], places: Sequence[int]) -> Task[Tensor]:
        """The logits at some of the rows' packed tokens, [places, V].

        It pauses once, so that other tasks can ask too. Whichever goes on first runs the rows of all.
        """
        self._waiting.append(own := _Wanted(rows, places))
        try:
            yield 0
            if own.logits is None:
                self._run(own)
        finally:  # also if the task is dropped, or the pass runs out of memory
            self._waiting.remove(own)
        assert own.logits is not None
        return own.logits

    def _run(self, first: _Wanted) -> None:
        members, rows, places, tokens = list[_Wanted](), list[Row](), list[int](), 0
        for one in (first, *(one for one in self._waiting if one is not first and one.logits is None)):
            if (one.rows[0].slots is None) != (first.rows[0].slots is None):
                continue
            edits = len({row.edit for row in (*rows, *one.rows)})
            if one is first or (
                tokens + one.tokens <= self._forward.batch_tokens and edits <= self._forward.max_edits
            ):
                members.append(one)
                rows += one.rows
                places += [tokens + place for place in one.places]
                tokens += one.tokens
        if (logits := self.faster(rows, places)) is None:
            logits = self._forward.logits(self._forward.hidden_states(rows)[places])
        for one, its in zip(members, logits.split([len(one.places) for one in members]), strict=True):
            one.logits = its
