"""The features that detectors score.

Fitting, `/detect` and guards all compute them here, and so agree. Stored detectors were fitted on these
features, so any change to them means fitting those again.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass

from tokenizers import Regex, normalizers
from torch import Tensor, nn

from trimtab.engine.reader import Forward, Row, Task
from trimtab.model.info import ModelInfo
from trimtab.model.tokenizer import surely_exceeds

_WINDOW = 64


@dataclass(frozen=True)
class Encoded:
    """A text as the detectors' tokenizer splits it."""

    tokens: list[int]
    offsets: list[tuple[int, int]]
    """Each token's place in the text as it was given, in code points."""


@dataclass(frozen=True)
class Window:
    """The part of a text that the model reads in one row: the tokens from `origin` to `stop`.

    Those before `first` are only context, and are not scored.
    """

    origin: int
    first: int
    stop: int


class Featurizer:
    """Normalises and tokenizes texts, cuts them into windows, and computes each token's features."""

    def __init__(self, model: ModelInfo) -> None:
        self.sites = (
            model.stream.embedding,
            model.stream.outputs[max(len(model.stream.outputs) // 3 - 1, 0)],
        )
        """The sites read: the token's embedding, and its state in context after a third of the blocks."""
        self.width = len(self.sites) * model.stream.width
        self.start_token = model.tokenizer.start_token
        self.positions = min(_WINDOW, model.context)
        self._suffix = model.tokenizer.suffix
        self._backend = deepcopy(model.tokenizer.backend)
        self._backend.encode_special_tokens = True
        # Text that looks the same reads the same, and a first word has the tokens that it has elsewhere.
        steps = [
            normalizers.Replace(Regex(r"\p{Cf}"), ""),
            normalizers.NFC(),
            normalizers.Replace(Regex(r"\s+"), " "),
            normalizers.Strip(),
            normalizers.Prepend(" "),
        ]
        own = self._backend.normalizer
        self._backend.normalizer = normalizers.Sequence([*steps, own] if own else steps)

    def encode(self, text: str) -> Encoded:
        (encoding,) = self._backend.encode_batch([text], add_special_tokens=False)  # `encode` holds the GIL
        return Encoded(encoding.ids, encoding.offsets)

    def surely_exceeds(self, text: str, tokens: int) -> bool:
        return surely_exceeds(self._backend, text, tokens)

    def windows(self, stop: int, start: int = 0) -> Iterator[Window]:
        """The windows that cover the tokens from `start` to `stop`.

        A token's window depends on its index alone, so its features stay the same as the text grows.
        """
        size = self.positions - 1 - len(self._suffix)
        overlap = size // 4
        stride = size - overlap
        while start < stop:
            origin = max(start - overlap, 0) // stride * stride
            yield Window(origin, start, min(origin + size, stop))
            start = origin + size

    def row(self, tokens: Sequence[int], window: Window) -> list[int]:
        """The model's input for a window.

        The start token goes first, since activations at a model's first position are unlike all others.
        """
        return [self.start_token, *tokens[window.origin : window.stop], *self._suffix]

    def read(
        self,
        forward: Forward,
        texts: Sequence[Sequence[int]],
        into: Tensor,
        reduce: Callable[[Tensor], Tensor],
    ) -> Task[Tensor]:
        """Compute the features of all tokens of `texts`, and store them in `into`, one line for each token.

        `reduce` maps each pass's features, [T, width], to the T lines that are stored.
        """
        rows: list[Row] = []
        places: list[slice] = []
        offset = 0
        for tokens in texts:
            for window in self.windows(len(tokens)):
                rows.append(Row(self.row(tokens, window)))
                places.append(slice(offset + window.first, offset + window.stop))
            offset += len(tokens)
        done = 0
        for batch in forward.batches([len(row.tokens) for row in rows]):
            members = [rows[index] for index in batch]
            reduced = reduce(features(forward.activations(members, self.sites))).to(into)
            for index, lines in zip(batch, reduced.split([len(row.tokens) for row in members]), strict=True):
                place = places[index]
                into[place] = lines[: len(lines) - len(self._suffix)][place.start - place.stop :]
            done += len(batch)
            yield done / len(rows)
        return into


def features(outputs: Tensor) -> Tensor:
    """Layer-normalise each site's output and concatenate them: [T, sites, D] -> [T, sites * D]."""
    return nn.functional.layer_norm(outputs.float(), outputs.shape[-1:]).flatten(1)
