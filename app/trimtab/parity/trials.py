"""Computes the exact probabilities of words after texts, under trial edits and the sampling options."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Forward, Row, last_places
from trimtab.engine.sampling import Draw, chances
from trimtab.engine.tasks import Task
from trimtab.errors import OutputNotFinite
from trimtab.parity.words import Links, Tokens, Words

_HEAD_ROWS = 64  # fewer than elsewhere, since the probabilities are as wide as the logits, in float64
_POOLED_ROWS = 16
_SHARED_COST = 1 / 32  # the cost of a token that is only attended to, relative to one that is computed


@dataclass(frozen=True)
class Trial:
    """One measurement to make: the probabilities of `words` after the text of `draw`, under `edit`."""

    draw: Draw
    edit: Edit | None
    words: Words


@dataclass(frozen=True)
class _Text:
    """A trial's text, with one beginning of its words. `index` is the trial's."""

    index: int
    beginning: Tokens
    draw: Draw
    edit: Edit | None
    place: int
    """The position whose logits give the word's next token."""


def measure(
    forward: Forward,
    trials: Sequence[Trial],
    on_logits: Callable[[int, Tensor], None] = lambda *_: None,
    pooled: bool = False,
) -> Task[list[Links]]:
    """Compute each trial's links, in shared passes.

    All trials must have the same sampling options. `on_logits` is called with each trial's index and the
    logits after its text, [V]. If `pooled`, other tasks' rows may share the passes.
    """
    texts = [
        _text(index, trial, beginning)
        for index, trial in enumerate(trials)
        for beginning in trial.words.following
    ]
    order = {edit: place for place, edit in enumerate(dict.fromkeys(text.edit for text in texts))}
    texts.sort(key=lambda text: (order[text.edit], text.draw.history))
    links: list[Links] = [{} for _ in trials]
    done = 0
    for rows in _passes(forward, texts):
        ends = zip(texts[done : done + len(rows)], last_places(rows), strict=True)
        places = [last - (len(text.draw.history) - 1 - text.place) for text, last in ends]
        if shares := pooled and len(rows) <= _POOLED_ROWS:
            parts: Iterable[Tensor] = [(yield from forward.pooled_logits(rows, places))]
        else:
            parts = map(forward.logits, forward.hidden_states(rows)[places].split(_HEAD_ROWS))
        for logits in parts:
            members = texts[done : done + len(logits)]
            if not logits.sum().isfinite():
                raise OutputNotFinite
            drawn = chances(logits, [text.draw for text in members]).cpu()
            for text, its_logits, its_chances in zip(members, logits, drawn, strict=True):
                links[text.index] |= trials[text.index].words.links(text.beginning, its_chances)
                if not text.beginning:
                    on_logits(text.index, its_logits)
            done += len(members)
        if not shares:  # a pooled pass has paused already
            yield done / len(texts)
    return links


def _text(index: int, trial: Trial, beginning: Tokens) -> _Text:
    tokens, place = trial.words.text(trial.draw.history, beginning)
    draw = trial.draw._replace(history=tokens, refused=() if beginning else trial.draw.refused)
    return _Text(index, beginning, draw, trial.edit, place)


def _passes(forward: Forward, texts: Sequence[_Text]) -> Iterator[list[Row]]:
    """Pack texts into passes, a row each.

    In a decoder, a prefix that is shared with the text before, under one edit, runs once.
    """
    rows: list[Row] = []
    edits, cost = 0, 0.0
    for before, text in zip([None, *texts], texts, strict=False):
        tokens, shared = text.draw.history, 0
        if before and before.edit is text.edit:
            pairs = zip(before.draw.history, tokens[:-1] if forward.model.is_causal else (), strict=False)
            shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        else:
            edits += 1
        cost += len(tokens) - shared + shared * _SHARED_COST if rows else 0
        if cost > forward.batch_tokens or edits > forward.max_edits:
            yield rows
            rows, edits, cost, shared = [], 1, 0, 0
        rows.append(Row(tokens[shared:], text.edit, shared=shared))
    if rows:
        yield rows
