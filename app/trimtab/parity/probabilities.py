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
    """A prompt, and the words whose probabilities after it are wanted."""

    prompt: Tokens
    words: Words


@dataclass(frozen=True)
class Probabilities:
    """The answer to a query: each group's probability, the prompt's `logprob`, and the likeliest tokens."""

    groups: dict[str, float]
    logprob: float
    prompt_tokens: int
    top: list[tuple[int, float]]


def probabilities(
    forward: Forward, queries: Sequence[Query], edit: Edit | None, top_k: int, top: int
) -> Task[list[Probabilities]]:
    """Answer queries under one edit, listing the `top` likeliest tokens.

    A `top_k` of 0 keeps all tokens. A word's probability is the product over its tokens, so each beginning of
    a word gets a row.
    """
    collectors = [_Collector(query, top_k, top) for query in queries]
    texts = [
        (one, one.query.prompt + beginning) for one in collectors for beginning in one.query.words.following
    ]
    done = 0
    for batch in forward.batches([len(tokens) for _, tokens in texts]):
        members = [texts[index] for index in batch]
        hidden = forward.hidden_states([Row(tokens, edit) for _, tokens in members])
        packed = [(one, tokens, at) for one, tokens in members for at in range(len(tokens))]
        needed = [place for place, (one, tokens, at) in enumerate(packed) if one.needs(tokens, at)]
        for start in range(0, len(needed), LOGIT_ROWS):
            yield done / len(texts)
            places = needed[start : start + LOGIT_ROWS]
            logprobs = forward.logits(hidden[places]).log_softmax(dim=1).cpu()
            if logprobs[:, 0].isnan().any():
                raise OutputNotFinite
            for place, row in zip(places, logprobs, strict=True):
                one, tokens, at = packed[place]
                one.note(tokens, at, row)
        done += len(batch)
    return [one.result() for one in collectors]


class _Collector:
    """Collects what one query needs from the next-token distributions of its rows."""

    def __init__(self, query: Query, top_k: int, top: int) -> None:
        self.query = query
        self._top_k = top_k
        self._listed = min(top, top_k or top)
        self._logprob = 0.0
        self._top: list[tuple[int, float]] = []
        self._links: Links = {}

    def needs(self, tokens: Tokens, at: int) -> bool:
        """Whether the logits at position `at` of a row are needed.

        All of the bare prompt's are, for its log-probability. Of a longer row, only the last are.
        """
        return len(tokens) == len(self.query.prompt) or at == len(tokens) - 1

    def note(self, tokens: Tokens, at: int, logprobs: Tensor) -> None:
        """Record what the query needs of `logprobs` [V], the distribution of the token after `tokens[at]`."""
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
