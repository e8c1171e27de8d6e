"""Exact probabilities after a prompt: of groups of words, of the likeliest tokens, and of the prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.reader import LOGIT_ROWS, Forward, Row, Task
from trimtab.engine.sampling import Draw, Sampling, chances
from trimtab.errors import OutputNotFinite
from trimtab.parity.words import Links, Tokens, Words


@dataclass(frozen=True)
class Query:
    prompt: Tokens
    words: Words


@dataclass(frozen=True)
class Probabilities:
    groups: dict[str, float]
    logprob: float
    prompt_tokens: int
    top: list[tuple[int, float]]


def probabilities(
    forward: Forward, queries: Sequence[Query], edit: Edit | None, top_k: int, top: int
) -> Task[list[Probabilities]]:
    """A word's probability is the product over its tokens, so each beginning of a word gets a row."""
    readings = [_Reading(query, top_k, top) for query in queries]
    texts = [
        (reading, reading.query.prompt + beginning)
        for reading in readings
        for beginning in reading.query.words.following
    ]
    done = 0
    for batch in forward.batches([len(tokens) for _, tokens in texts]):
        members = [texts[index] for index in batch]
        hidden = forward.hidden_states([Row(tokens, edit) for _, tokens in members])
        packed = [(reading, tokens, at) for reading, tokens in members for at in range(len(tokens))]
        needed = [place for place, (reading, tokens, at) in enumerate(packed) if reading.needs(tokens, at)]
        for start in range(0, len(needed), LOGIT_ROWS):
            yield done / len(texts)
            places = needed[start : start + LOGIT_ROWS]
            logprobs = forward.logits(hidden[places]).log_softmax(dim=1).cpu()
            if logprobs[:, 0].isnan().any():
                raise OutputNotFinite
            for place, row in zip(places, logprobs, strict=True):
                reading, tokens, at = packed[place]
                reading.note(tokens, at, row)
        done += len(batch)
    return [reading.result() for reading in readings]


class _Reading:
    """Collects what one query needs from the next-token distributions of its rows."""

    def __init__(self, query: Query, top_k: int, top: int) -> None:
        self.query = query
        self._top_k = top_k
        self._listed = min(top, top_k or top)
        self._logprob = 0.0
        self._top: list[tuple[int, float]] = []
        self._links: Links = {}

    def needs(self, tokens: Tokens, at: int) -> bool:
        """Every position of the bare prompt, for its log-probability; of a longer row, only the last."""
        return len(tokens) == len(self.query.prompt) or at == len(tokens) - 1

    def note(self, tokens: Tokens, at: int, logprobs: Tensor) -> None:
        """`logprobs` [V] are for the token that follows `tokens[at]`."""
        if at + 1 < len(tokens):
            self._logprob += logprobs[tokens[at + 1]].item()
            return
        draw = Draw(Sampling(top_k=self._top_k), 0, 0, tokens)
        drawn = chances(logprobs[None], [draw])[0] if self._top_k else logprobs.exp()
        beginning = tokens[len(self.query.prompt) :]
        self._links |= self.query.words.links(beginning, drawn)
        if not beginning:
            best, likeliest = drawn.topk(min(self._listed, len(drawn)))
            self._top = list(zip(likeliest.tolist(), best.tolist(), strict=True))

    def result(self) -> Probabilities:
        groups = self.query.words.totals(self._links)
        return Probabilities(groups, self._logprob, len(self.query.prompt), self._top)
