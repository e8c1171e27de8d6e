"""The description of a model, which holds no weights, and the numbering of its units."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from trimtab.errors import CannotWrite
from trimtab.model.chat import Template, Transcript
from trimtab.model.families import Family
from trimtab.model.tokenizer import Tokenizer


@dataclass(frozen=True)
class Site:
    """A module whose output can be read and edited. `units` is the range of its outputs' unit numbers."""

    name: str
    units: slice


class Units:
    """A numbering of the outputs of some sites, which runs on from each site to the next."""

    def __init__(self, widths: Mapping[str, int]) -> None:
        self.sites: list[Site] = []
        self.count = 0
        for name, width in widths.items():
            self.sites.append(Site(name, slice(self.count, self.count + width)))
            self.count += width
        self.by_name = {site.name: site for site in self.sites}
        self.bounds = [0, *accumulate(widths.values())]
        """Each site's first unit, and then the end of the last site."""

    def number(self, layer: str, unit: int) -> int:
        return int(self.by_name[layer].units.start) + unit

    def site_of(self, number: int) -> Site:
        return self.sites[bisect_right(self.sites, number, key=lambda site: site.units.start) - 1]


@dataclass(frozen=True)
class Stream:
    """The sites along the residual stream. All are equally wide, and none holds units that are ranked."""

    embedding: Site
    norms: tuple[Site, ...]
    """Each block's first norm, which in a decoder gives the input of attention."""
    outputs: tuple[Site, ...]
    """The blocks themselves, whose outputs are the hidden states."""
    width: int


@dataclass(frozen=True)
class Shape:
    """What follows from a model's configuration alone."""

    model_type: str
    family: Family
    units: Units
    """The outputs of the blocks' linear layers, which are ranked."""
    stream: Stream
    editable: Units
    """Everything that an edit can change: the units under the same numbers, and after them the stream."""
    context: int
    """The most tokens that one text may have."""
    first_position: int
    vocabulary: int
    parameters: int
    tied_head: bool
    """Whether the output head shares the embedding's weight, which `parameters` then counts once."""
    heads: int
    cache_shape: tuple[int, int, int]
    """The KV cache's shape for one token: blocks, key/value heads, and the size of a head."""

    @property
    def can_generate(self) -> bool:
        """False for an encoder, which at most fills a mask."""
        return self.family.kind != "encoder"

    @property
    def is_causal(self) -> bool:
        """Whether each token of a text sees only those before it, as in a decoder."""
        return self.family.kind == "decoder"

    def units_of(self, block: int) -> range:
        """The numbers of a block's units. All blocks have equally many."""
        count = self.units.count // len(self.stream.outputs)
        return range(block * count, (block + 1) * count)


@dataclass(frozen=True)
class ModelInfo(Shape):
    """All that code above the engine knows about a model."""

    name: str
    fingerprint: str
    """A hash that names the weights and the tokenizer, whatever their folder, dtype or device."""
    tokenizer: Tokenizer
    chat: Template | Transcript

    def check_can_generate(self) -> None:
        if not self.can_generate:
            raise CannotWrite(
                f"{self.name} is an encoder, and cannot write text. "
                "For that, set TRIMTAB_MODEL to a GPT-2, a Llama or a T5."
            )

    def check_can_mix(self) -> None:
        if not self.is_causal:
            raise CannotWrite(f"twins need a decoder, such as GPT-2 or a Llama, and {self.name} is none.")

    def check_can_predict(self) -> None:
        if not self.can_generate and self.tokenizer.mask_token is None:
            raise CannotWrite(
                f"{self.name} is an encoder with no head for masks, and cannot write or predict text. It can "
                "rank concepts and detect them. For anything else, set TRIMTAB_MODEL to a masked model, "
                "a GPT-2, a Llama or a T5."
            )


@dataclass(frozen=True)
class EncoderInfo:
    """All that code above the engine knows about the model that detectors read with."""

    name: str
    fingerprint: str
    tokenizer: Tokenizer
    context: int
    depths: tuple[int, ...]
    """After how many blocks each of the states is taken. No block after the last is run."""
    width: int

    def row(self, tokens: Sequence[int]) -> list[int]:
        """A text's tokens between those that the model expects. A first position is unlike all others."""
        return [self.tokenizer.start_token, *tokens, *self.tokenizer.suffix]


def depths_of(blocks: int, fine_tuned: bool = False) -> tuple[int, ...]:
    """The three depths that detectors read.

    The last quarter of a general encoder serves its training task, and costs more than it adds. That of a
    fine-tuned classifier holds what it has learned.
    """
    shares = (1 / 2, 3 / 4, 1) if fine_tuned else (1 / 3, 1 / 2, 3 / 4)
    return tuple(max(round(share * blocks), 1) for share in shares)
