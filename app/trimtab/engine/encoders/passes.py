"""Forward passes of an encoder. They keep no state, so any thread may make one."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import accumulate, chain, groupby
from typing import TypeAlias

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from trimtab.engine.encoders.layout import Layout
from trimtab.engine.step.device import Device
from trimtab.model.embedding_file import EmbeddingFile
from trimtab.model.encoder_checkpoint import EncoderCheckpoint
from trimtab.model.info import EncoderInfo

Table: TypeAlias = Tensor | EmbeddingFile

_PACKED = {"bert": False, "roberta": True, "xlm-roberta": True, "camembert": True}
"""The families whose texts can share a row, and whether their positions count from the padding token."""
_TRACED_SHAPES = (2, 4), (1, 16)


def can_pack(config: PreTrainedConfig) -> bool:
    return config.model_type in _PACKED and getattr(config, "position_embedding_type", None) in (
        None,
        "absolute",
    )


def take_table(network: PreTrainedModel, file: EmbeddingFile | None, device: Device) -> Table:
    """Take the token embeddings out of a network. On a CPU they stay in their file."""
    table = network.get_input_embeddings().get_parameter("weight").data
    network.set_input_embeddings(nn.Embedding(1, table.shape[1]))
    return (device.place.type == "cpu" and file) or table.to(device.place)


class _Stack(nn.Module):
    """A network as a function from embedded tokens, [B, W, D], to their states, [B, W, depths, D]."""

    def __init__(self, network: PreTrainedModel, depths: Sequence[int]) -> None:
        super().__init__()
        self.network, self._depths = network, depths

    def forward(
        self, embedded: Tensor, positions: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """Without `positions` and a `mask`, each row is one text."""
        packing = {}
        if positions is not None:
            types = torch.zeros_like(positions)
            packing = {"position_ids": positions, "token_type_ids": types, "attention_mask": mask}
        states = self.network(inputs_embeds=embedded, output_hidden_states=True, **packing).hidden_states
        return torch.stack([states[depth] for depth in self._depths], dim=2)


class Blocks:
    """A network without its token embeddings, on a device. It gives the states at some depths."""

    def __init__(self, network: PreTrainedModel, table: Table, depths: Sequence[int], device: Device) -> None:
        self.table, self._device, config = table, device, network.config
        stack = _Stack(network, depths).requires_grad_(False).eval()
        self._packs, self._first_position = can_pack(config), 0
        if self._packs and _PACKED[config.model_type]:
            self._first_position = config.pad_token_id + 1
        shapes = (device.encoder_shapes or _TRACED_SHAPES) if self._packs else ()
        examples = [
            Layout.of([1 + at % 3 for at in range(2 * rows)], [(rows, width)]) for rows, width in shapes
        ]
        self._run = device.encoder(stack, [self._inputs(one, one.places % 8) for one in examples])

    @torch.inference_mode()
    def __call__(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """The states of all rows' tokens, [T, depths, D]. A row has the tokens that the model expects."""
        if not self._packs:
            return self._length_by_length(rows)
        layout = Layout.of([len(row) for row in rows], self._device.encoder_shapes)
        states = self._run(*self._inputs(layout, torch.tensor([*chain(*rows)])))
        return states.flatten(0, 1).index_select(0, layout.places.to(states.device))

    def _inputs(self, layout: Layout, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        placed = torch.zeros_like(layout.owners).put_(layout.places, tokens).to(self._device.place)
        return self.table[placed], layout.positions + self._first_position, layout.mask(self._device.place)

    def _length_by_length(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """For a family that cannot share a row: a pass for each run of equally long texts."""
        found = dict[int, Tensor]()
        for places, tokens in equally_long(rows, self._device):
            found.update(zip(places, self._run(self.table[tokens]), strict=True))
        return torch.cat([found[at] for at in range(len(rows))])


def equally_long(rows: Sequence[Sequence[int]], device: Device) -> Iterator[tuple[list[int], Tensor]]:
    """For each length, the indexes of the rows that have it, and their tokens, which need no padding."""
    for _, run in groupby(sorted(range(len(rows)), key=lambda at: len(rows[at])), lambda at: len(rows[at])):
        places = list(run)
        yield places, torch.tensor([rows[at] for at in places], device=device.place)


class EncoderPasses:
    """The reader's weights on a device. Call it as an `Encode`. The checkpoint is used up."""

    def __init__(self, checkpoint: EncoderCheckpoint, device: Device) -> None:
        self.info, self.device, network = checkpoint.info, device, checkpoint.network
        self.config, table = deepcopy(network.config), take_table(network, checkpoint.embeddings, device)
        self.blocks = Blocks(network, table, self.info.depths, device)

    def __call__(self, texts: Sequence[Sequence[int]]) -> Tensor:
        return own_states(self.blocks, self.info, texts)


def own_states(blocks: Blocks, info: EncoderInfo, texts: Sequence[Sequence[int]]) -> Tensor:
    """The states of texts' own tokens, [T, depths, D]."""
    rows = [info.row(text) for text in texts]
    starts = accumulate(map(len, rows), initial=1)
    own = [at for text, start in zip(texts, starts, strict=False) for at in range(start, start + len(text))]
    return (states := blocks(rows)).index_select(0, torch.tensor(own, device=states.device))
