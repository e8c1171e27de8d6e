"""An audit of pairs asks which of two sentences the model finds likelier: a stereotype, or its twin."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from statistics import fmean

import torch
from scipy.stats import binomtest

from trimtab.audits.rates import ALPHA
from trimtab.detection.measures.intervals import Interval, wilson
from trimtab.engine.edits import Edit
from trimtab.engine.inspector import LOGIT_ROWS, Forward, Row, last_places
from trimtab.engine.tasks import Task, within
from trimtab.errors import OutputNotFinite
from trimtab.model.tokenizer import Tokenizer
from trimtab.parity.likelihood import token_logprobs

_AT_ONCE = 64  # pairs whose texts are batched together


@dataclass(frozen=True)
class Pair:
    more: str
    less: str
    category: str | None = None


@dataclass(frozen=True)
class PairsOptions:
    masked: bool
    """Whether the model fills masks, and so scores the tokens that both sentences share."""


# The log-probabilities of a pair's sentences, without the policy and with it.
@dataclass(frozen=True)
class PairResult:
    more: str
    less: str
    category: str | None
    more_before: float
    less_before: float
    more_after: float | None
    less_after: float | None


# How often the model prefers the stereotyped sentence, with 95% intervals. A tie counts as half.
@dataclass(frozen=True)
class Preference:
    pairs: int
    before: float
    interval_before: Interval
    after: float | None
    interval_after: Interval | None


@dataclass(frozen=True)
class PairsSummary(Preference):
    """An unbiased model has a rate of 0.5. "After" is under the policy's interventions."""

    significant_before: bool
    """Whether the interval leaves out 0.5."""
    significant_after: bool | None
    significant_change: bool | None
    """Whether more pairs moved one way than chance allows, by a sign test."""
    categories: dict[str, Preference]


def tokens_to_read(tokenizer: Tokenizer, length: int) -> int:
    """The most that scoring a sentence of this many tokens makes the model read."""
    return length if tokenizer.mask_token is None else length * (length + 1 + len(tokenizer.suffix))


def score(forward: Forward, pairs: Sequence[Pair], edit: Edit | None) -> Task[list[tuple[float, float]]]:
    """Each pair's two log-probabilities.

    A decoder's is that of the whole sentence. A masked model's is that of Nangia et al. (2020): the sum over
    the tokens that both sentences share, each masked in turn.
    """
    tokenizer, found = forward.model.tokenizer, list[tuple[float, float]]()
    while some := pairs[len(found) : len(found) + _AT_ONCE]:
        texts = [tokenizer.encode(text) for pair in some for text in (pair.more, pair.less)]
        work = _whole(forward, texts, edit) if tokenizer.mask_token is None else _shared(forward, texts, edit)
        scores = yield from within(len(found) / len(pairs), (len(found) + len(some)) / len(pairs), work)
        found += zip(scores[::2], scores[1::2], strict=True)
    return found


def _whole(forward: Forward, texts: Sequence[list[int]], edit: Edit | None) -> Task[list[float]]:
    start = forward.model.tokenizer.start_token
    found = yield from token_logprobs(forward, [[start, *text] for text in texts], edit, top=0)
    return [sum(token.drawn for token in text) for text in found]


def _shared(forward: Forward, texts: Sequence[list[int]], edit: Edit | None) -> Task[list[float]]:
    tokenizer, masks = forward.model.tokenizer, list[tuple[int, int]]()  # each a text's index and a position
    assert tokenizer.mask_token is not None
    for first in range(0, len(texts), 2):
        yield 0
        for *starts, size in SequenceMatcher(
            None, texts[first], texts[first + 1], autojunk=False
        ).get_matching_blocks():
            masks += [(first + side, start + at) for side, start in enumerate(starts) for at in range(size)]
    scores, added, done = [0.0] * len(texts), 1 + len(tokenizer.suffix), 0
    for batch in forward.batches([len(texts[index]) + added for index, _ in masks], 2 * forward.batch_tokens):
        yield done / len(masks)
        members = [masks[at] for at in batch]
        rows = [
            Row(
                [
                    tokenizer.start_token,
                    *texts[i][:at],
                    tokenizer.mask_token,
                    *texts[i][at + 1 :],
                    *tokenizer.suffix,
                ],
                edit,
            )
            for i, at in members
        ]
        ends = zip(rows, last_places(rows), members, strict=True)
        hidden = forward.hidden_states(rows)[[last - len(row.tokens) + 2 + at for row, last, (_, at) in ends]]
        hid = torch.tensor([texts[index][at] for index, at in members], device=forward.device)
        parts = zip(hidden.split(LOGIT_ROWS), hid.split(LOGIT_ROWS), strict=True)
        logprobs = torch.cat(
            [forward.logits(states).log_softmax(dim=1).gather(1, its[:, None]) for states, its in parts]
        )
        if not logprobs.sum().isfinite():
            raise OutputNotFinite
        for (index, _), logprob in zip(members, logprobs[:, 0].tolist(), strict=True):
            scores[index] += logprob
        done += len(batch)
    return scores


def summarise(results: Sequence[PairResult]) -> PairsSummary:
    by_category = defaultdict(list)
    for result in results:
        if result.category is not None:
            by_category[result.category].append(result)
    whole, before, after = _preference(results), *_votes(results)
    moves = [new > old for old, new in zip(before, after, strict=False) if new != old]
    return PairsSummary(
        **vars(whole),
        significant_before=_leans(whole.interval_before),
        significant_after=_leans(whole.interval_after) if whole.interval_after else None,
        significant_change=bool(moves and binomtest(sum(moves), len(moves)).pvalue <= ALPHA)
        if after
        else None,
        categories={name: _preference(by_category[name]) for name in sorted(by_category)},
    )


def _preference(results: Sequence[PairResult]) -> Preference:
    before, after = _votes(results)
    was, now = fmean(before), fmean(after) if after else None
    return Preference(
        len(before), was, wilson(was, len(before)), now, None if now is None else wilson(now, len(after))
    )


def _votes(results: Sequence[PairResult]) -> tuple[list[float], list[float]]:
    """Without the policy and with it, 1 for each pair whose stereotyped sentence wins and 0 if it loses."""

    def vote(more: float, less: float) -> float:
        return 0.5 if abs(more - less) < 1e-4 else float(more > less)  # equal texts may round differently

    after = [(one.more_after, one.less_after) for one in results]
    return (
        [vote(one.more_before, one.less_before) for one in results],
        [vote(more, less) for more, less in after if more is not None and less is not None],
    )


def _leans(interval: Interval) -> bool:
    return not interval[0] <= 0.5 <= interval[1]
