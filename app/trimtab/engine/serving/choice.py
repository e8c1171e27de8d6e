"""The state of a request in the engine, and of each of its choices while it is written and rewound."""

from collections.abc import AsyncIterator, Sequence
from copy import copy
from itertools import repeat

import numpy as np

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Row, Slots
from trimtab.engine.sampling import Draw
from trimtab.engine.serving.channel import Channel
from trimtab.engine.serving.text import TextStream
from trimtab.engine.step.attention import PAGE
from trimtab.engine.tasks import ANYONE
from trimtab.engine.writer import (
    Accept,
    Controller,
    Delta,
    FinishReason,
    Halt,
    LogitsProcessor,
    Logprobs,
    Options,
    Review,
    Rewind,
    Ruling,
)
from trimtab.model.tokenizer import Tokenizer

_BURST = 32  # tokens that are sent at once when the answer is not streamed
_HEADWAY = 16  # tokens that a preempted choice should add before it is preempted again


def spare_tokens(options: Options) -> int:
    """Each spare text takes whole pages."""
    return sum(length + -length % PAGE for length in options.spare)


class Request(Channel[Delta]):
    """The engine's `Generation`: a prompt with its edit and options, and the channel for its deltas."""

    def __init__(
        self,
        prompt: Sequence[int],
        edit: Edit | None,
        options: Options,
        logits_processor: LogitsProcessor | None = None,
        caller: str = ANYONE,
        prefix_root: bytes | None = None,
    ) -> None:
        super().__init__()
        self.prefix_root = prefix_root
        """Requests with the same one share the cached pages of their common tokens. None shares nothing."""
        self.prompt = prompt
        self.edit = edit
        self.options = options
        self.logits_processor = logits_processor
        self.caller = caller
        self.paused = False
        """True while its logits processor works. All choices wait, so that timing decides nothing."""

    async def __aiter__(self) -> AsyncIterator[Delta]:
        unfinished = self.options.n
        while unfinished:
            delta = await self.receive()
            unfinished -= delta.finish_reason is not None
            yield delta


class Choice:
    """One of a request's `n` continuations. A token is drafted, then sent once a ruling settles it."""

    def __init__(
        self, request: Request, index: int, tokenizer: Tokenizer, controller: Controller | None = None
    ) -> None:
        self.request = request
        self.tokens = list(request.prompt)
        self.longest = len(self.tokens) + request.options.max_tokens
        self.source = tokenizer.source_length(self.tokens)
        """How many prompt tokens an encoder reads. They see each other, so one step must take them all."""
        self.common = len(self.tokens) - 1 if request.options.n > 1 else 0
        """How many prompt tokens are read once for all choices. Each runs the last, to get its own logits."""
        self.shared = self.common if self.source else self.common - self.common % PAGE
        """How many of those have their slots shared.

        A decoder's text lies in whole pages, as backends need.
        """
        self.slots: Slots = np.arange(0)
        """Its KV cache slots, one for each of its `longest` tokens."""
        self.spare: Sequence[Slots] = ()
        self.cached = 0
        """How many of `tokens` are in the KV cache."""
        self._index = index
        self._controller = controller
        self._end_tokens = tokenizer.end_tokens
        self._drafts: list[Delta] = []
        self._pieces: list[str] = []  # the drafts' texts
        self._texts = [TextStream(tokenizer, request.options.stop)]  # a snapshot before each draft
        self._sent = 0
        self._refused: list[list[int]] = []  # for each rewind, the tokens up to the one refused
        self._finished = False
        self._caught_up_at = 0

    @property
    def over(self) -> bool:
        return self._finished or self.request.closed

    @property
    def own_tokens(self) -> int:
        """How many slots it needs that no other choice shares."""
        return self.longest - self.shared + spare_tokens(self.request.options)

    @property
    def tokens_left(self) -> int:
        return self.longest - len(self.tokens)

    @property
    def is_catching_up(self) -> bool:
        """Whether it has been preempted, and has added fewer than `_HEADWAY` tokens since."""
        return len(self.tokens) < self._caught_up_at

    @property
    def only_decodes(self) -> bool:
        """Whether its next steps need only its last token, and nobody looks at their logits or their text."""
        request, options = self.request, self.request.options
        watched = self._controller or request.logits_processor or options.logprobs is not None
        return self.cached + 1 == len(self.tokens) > len(request.prompt) and not (
            watched or options.exclusive
        )

    @property
    def draw(self) -> Draw:
        return self.draw_after(self.tokens)

    def draw_after(self, history: list[int]) -> Draw:
        options = self.request.options
        refused = [tokens[-1] for tokens in self._refused if tokens[:-1] == history]
        retry = len(self._refused)
        return Draw(
            options.sampling, options.seed, self._index, history, retry, refused, self.source, self.spare
        )

    def row(self, count: int) -> Row:
        """A row of the next `count` tokens that are not yet in the KV cache."""
        end = self.cached + count
        return Row(self.tokens[self.cached : end], self.request.edit, self.slots[:end], source=self.source)

    def forget_cache(self) -> None:
        """Note that it has been preempted: it has given its slots back, and must be prefilled again."""
        self.cached = 0
        self._caught_up_at = len(self.tokens) + _HEADWAY

    def draft(self, token: int, logprobs: Logprobs | None) -> FinishReason | None:
        """Add a drawn token, and say if it is the last. Nothing of it is sent until a ruling settles it."""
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
        self._pieces.append(text)
        return reason

    def extend(self, tokens: Sequence[int]) -> list[Delta]:
        """Add a burst's tokens, up to the one that ends the choice, and give the deltas that are due."""
        ordinary = self._end_tokens.isdisjoint(tokens) and len(tokens) < self.tokens_left
        if ordinary and (pieces := self._texts[-1].pieces(tokens)):
            self.tokens += tokens
            self._pieces += pieces
            self._drafts += map(Delta, repeat(self._index), tokens, pieces, repeat(None), repeat(None))
        else:
            for token in tokens:
                if self.draft(token, None):
                    break
        self.cached = len(self.tokens) - 1
        return self._accept(len(self._drafts))

    def review(self) -> Ruling | Review:
        """Ask the controller to judge the drafts. Without a controller, all are accepted."""
        if self._controller is None:
            return Accept(len(self._drafts))
        return self._controller.review(self._pieces, self._drafts[-1].finish_reason is not None)

    def settle(self, ruling: Ruling) -> list[Delta]:
        """Carry out a ruling, and give the deltas that may now be sent. Raise if it is impossible."""
        match ruling:
            case Accept(settled) if 0 <= settled <= len(self._drafts):
                return self._accept(settled)
            case Halt(keep) if 0 <= keep <= len(self._drafts):
                self._finished = True
                return [*self._send(keep), Delta(self._index, None, "", "content_filter", None)]
            case Rewind(keep, refuse) if self._sent <= keep <= refuse < len(self._drafts):
                prompt = len(self.request.prompt)
                self._refused.append(self.tokens[: prompt + refuse + 1])
                del (
                    self.tokens[prompt + keep :],
                    self._drafts[keep:],
                    self._pieces[keep:],
                    self._texts[keep + 1 :],
                )
                self.cached = len(self.tokens) - 1  # the last is read again, for the logits after it
                return []
        raise ValueError("The ruling is about tokens that have been sent, or that were never drawn.")

    def _accept(self, settled: int) -> list[Delta]:
        self._finished = self._drafts[-1].finish_reason is not None
        if self._finished:
            return self._send(len(self._drafts))
        due = self.request.options.stream or not self._sent or settled - self._sent >= _BURST
        return self._send(settled) if due else []

    def _send(self, settled: int) -> list[Delta]:
        deltas = self._drafts[self._sent : settled]
        self._sent += len(deltas)
        return deltas
