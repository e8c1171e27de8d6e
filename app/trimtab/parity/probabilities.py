"""Exact probabilities after a prompt: of groups of words, of the likeliest tokens, and of the prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import LOGIT_ROWS, Forward, Row
from trimtab.engine.sampling import Draw, Sampling, chances
from trimtab.engine.tasks import Task
from trimtab.errors import OutputNotFinite
from trimtab.model.tokenizer import Tokenizer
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
    logprob: float | None
    """None for a masked model. For an encoder-decoder, it is that of the answer's prefix."""
    prompt_tokens: int
    top: list[tuple[int, float]]


def probabilities(
    forward: Forward, queries: Sequence[Query], edit: Edit | None, top_k: int, top: int
) -> Task[list[Probabilities]]:
    """Answer queries under one edit, listing the `top` likeliest tokens.

    A `top_k` of 0 keeps all tokens. A word's probability is the product over its tokens, so each beginning of
    a word gets a row.
    """
    collectors = [_Collector(query, forward.model.tokenizer, top_k, top) for query in queries]
    texts = [
        (one, beginning, *one.query.words.text(one.query.prompt, beginning))
        for one in collectors
        for beginning in one.query.words.following
    ]
    done = 0
    for batch in forward.batches([len(tokens) for _, _, tokens, _ in texts]):
        members = [texts[index] for index in batch]
        hidden = forward.hidden_states([Row(tokens, edit) for _, _, tokens, _ in members])
        packed = [
            (one, beginning, at, at == word_at)
            for one, beginning, tokens, word_at in members
            for at in range(len(tokens))
        ]
        needed = [
            place
            for place, (one, beginning, at, is_word) in enumerate(packed)
            if is_word or (not beginning and at in one.scored)
        ]
        for start in range(0, len(needed), LOGIT_ROWS):
            yield done / len(texts)
            places = needed[start : start + LOGIT_ROWS]
            logprobs = forward.logits(hidden[places]).log_softmax(dim=1).cpu()
            if logprobs[:, 0].isnan().any():
                raise OutputNotFinite
            for place, row in zip(places, logprobs, strict=True):
                one, beginning, at, is_word = packed[place]
                if is_word:
                    one.note_word(beginning, row)
                else:
                    one.note_prompt(at, row)
        done += len(batch)
    return [one.result() for one in collectors]


class _Collector:
    """Collects what one query needs from the next-token distributions of its rows."""

    def __init__(self, query: Query, tokenizer: Tokenizer, top_k: int, top: int) -> None:
        self.query = query
        first = tokenizer.source_length(query.prompt)
        self.scored = range(first, len(query.prompt) - 1 if query.words.mask is None else 0)
        """The positions whose logits count towards the prompt's own log-probability."""
        self._top_k = top_k
        self._listed = min(top, top_k or top)
        self._logprob = 0.0
        self._top: list[tuple[int, float]] = []
        self._links: Links = {}

    def note_prompt(self, at: int, logprobs: Tensor) -> None:
        """Record `logprobs` [V], the distribution of the token after `prompt[at]`."""
        self._logprob += logprobs[self.query.prompt[at + 1]].item()

    def note_word(self, beginning: Tokens, logprobs: Tensor) -> None:
        """Record `logprobs` [V], the distribution of the token after a beginning of the words."""
        draw = Draw(Sampling(top_k=self._top_k), 0, 0, ())
        drawn = chances(logprobs[None], [draw])[0] if self._top_k else logprobs.exp()
        self._links |= self.query.words.links(beginning, drawn)
        if not beginning:
            best, likeliest = drawn.topk(min(self._listed, len(drawn)))
            self._top = list(zip(likeliest.tolist(), best.tolist(), strict=True))

    def result(self) -> Probabilities:
        words = self.query.words
        logprob = self._logprob if words.mask is None else None
        return Probabilities(words.totals(self._links), logprob, len(self.query.prompt), self._top)
