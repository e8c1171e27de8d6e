"""The state of one continuation while it is written, reviewed and rewound."""

from copy import copy

import numpy as np

from trimtab.engine.attention import Row
from trimtab.engine.cache import Slots
from trimtab.engine.controller import Accept, Controller, Halt, Reading, Review, Rewind, Verdict
from trimtab.engine.generation import Delta, FinishReason, Generation, Logprobs
from trimtab.engine.sampling import Draw
from trimtab.engine.text import TextStream
from trimtab.model.tokenizer import Tokenizer

_BURST = 32
_HEADWAY = 16  # tokens that a preempted choice should add before it is preempted again


class Choice:
    """One of a generation's `n` continuations. A token is drafted, then sent once a verdict settles it."""

    def __init__(
        self, generation: Generation, index: int, tokenizer: Tokenizer, controller: Controller | None = None
    ) -> None:
        self.generation = generation
        self.tokens = list(generation.prompt)
        self.longest = len(self.tokens) + generation.options.max_tokens
        self.cache_tokens = self.longest + (controller.cache_tokens if controller else 0)
        self.shared = len(self.tokens) - 1 if generation.options.n > 1 else 0
        """The prompt's tokens that all choices have in the same slots. Each reads the last one for itself."""
        self.slots: Slots = np.arange(0)
        """The first `longest` are the text's, and the rest the companion row's."""
        self.cached = 0
        """How many of `tokens` are in the cache."""
        self._index = index
        self._controller = controller
        self._end_tokens = tokenizer.end_tokens
        self._drafts: list[Delta] = []
        self._texts = [TextStream(tokenizer, generation.options.stop)]  # to rewind to: before each draft
        self._sent = 0
        self._refused: list[list[int]] = []  # for each rewind, the tokens up to the one refused
        self._finished = False
        self._companion: list[int] = []  # the tokens of the companion row
        self._companion_cached = 0
        self._caught_up_at = 0

    @property
    def over(self) -> bool:
        return self._finished or self.generation.closed

    @property
    def tokens_left(self) -> int:
        return self.longest - len(self.tokens)

    @property
    def is_catching_up(self) -> bool:
        return len(self.tokens) < self._caught_up_at

    @property
    def draw(self) -> Draw:
        options = self.generation.options
        refused = [tokens[-1] for tokens in self._refused if tokens[:-1] == self.tokens]
        return Draw(options.sampling, options.seed, self._index, self.tokens, len(self._refused), refused)

    def row(self, count: int) -> Row:
        """The next `count` tokens that are not in the cache."""
        end = self.cached + count
        return Row(self.tokens[self.cached : end], self.generation.edit, self.slots[:end])

    def companion_row(self, reading: Reading) -> Row:
        """The row that a reading needs: its tokens, after any earlier ones that the cache has lost."""
        slots, end = self.slots[self.longest :], reading.start + len(reading.tokens)
        if not (0 <= reading.start <= len(self._companion) and reading.start < end <= len(slots)):
            raise ValueError("The reading does not fit the companion row.")
        self._companion[reading.start :] = reading.tokens
        start, self._companion_cached = min(reading.start, self._companion_cached), end
        return Row(self._companion[start:], None, slots[:end])

    def forget_cache(self) -> None:
        """For a choice that has given its slots back, and will go on in others."""
        self.cached = self._companion_cached = 0
        self._caught_up_at = len(self.tokens) + _HEADWAY

    def draft(self, token: int, logprobs: Logprobs | None) -> Review | list[Delta]:
        """Take a token. Gives what may be sent, or with a controller a review to `settle`."""
        self.tokens.append(token)
        if self._controller:
            self._texts.append(copy(self._texts[-1]))
        stream, ended = self._texts[-1], token in self._end_tokens
        text = "" if ended else stream.push(token)
        reason: FinishReason | None = None
        if ended or stream.stopped or len(self.tokens) == self.longest:
            text += stream.flush()
            reason = "stop" if ended or stream.stopped else "length"
        self._drafts.append(Delta(self._index, token, text, reason, logprobs))
        if self._controller is None:
            return self._accept(len(self._drafts))
        return self._review(self._controller, bool(reason))

    def settle(self, verdict: Verdict) -> list[Delta]:
        """The deltas that may now be sent. Raises if the verdict is not one that can be carried out."""
        match verdict:
            case Accept(settled) if 0 <= settled <= len(self._drafts):
                return self._accept(settled)
            case Halt(keep) if 0 <= keep <= len(self._drafts):
                self._finished = True
                return [*self._send(keep), Delta(self._index, None, "", "content_filter", None)]
            case Rewind(keep, refuse) if self._sent <= keep <= refuse < len(self._drafts):
                prompt = len(self.generation.prompt)
                self._refused.append(self.tokens[: prompt + refuse + 1])
                del self.tokens[prompt + keep :], self._drafts[keep:], self._texts[keep + 1 :]
                self.cached = len(self.tokens) - 1  # the last is read again, for the logits after it
                return []
        raise ValueError("The verdict is about tokens that have been sent, or that were never drawn.")

    def _review(self, controller: Controller, finished: bool) -> Review:
        """A generator, so that whatever the controller raises is raised where reviews are run."""
        return (yield from controller.review([draft.text for draft in self._drafts], finished))

    def _accept(self, settled: int) -> list[Delta]:
        self._finished = self._drafts[-1].finish_reason is not None
        if self._finished:
            return self._send(len(self._drafts))
        due = self.generation.options.stream or not self._sent or settled - self._sent >= _BURST
        return self._send(settled) if due else []

    def _send(self, settled: int) -> list[Delta]:
        deltas = self._drafts[self._sent : settled]
        self._sent += len(deltas)
        return deltas
