"""Forward passes of an encoder. They keep no state, so any thread may make one."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import groupby
from typing import TypeAlias

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedConfig, PreTrainedModel

from trimtab.engine.step.attention import both_ways, packed_attention
from trimtab.engine.step.device import Device
from trimtab.memory import release_pages
from trimtab.model.embedding_file import EmbeddingFile
from trimtab.model.encoder_checkpoint import EncoderCheckpoint
from trimtab.model.info import EncoderInfo

Table: TypeAlias = Tensor | EmbeddingFile

_PACKED = {"bert": False, "roberta": True, "xlm-roberta": True, "camembert": True}
"""The families whose texts can share one line, and whether their positions count from the padding token."""


def can_pack(config: PreTrainedConfig) -> bool:
    return config.model_type in _PACKED and getattr(config, "position_embedding_type", None) in (
        None,
        "absolute",
    )


def take_table(network: PreTrainedModel, file: EmbeddingFile | None, device: Device) -> Table:
    """Take the token embeddings out of a network. On a CPU they stay in their file."""
    table = network.get_input_embeddings().get_parameter("weight").data
    network.set_input_embeddings(nn.Embedding(1, table.shape[1]))
    for weight in network.parameters():  # so that transformers' own mapping of the file can end
        mapped, weight.data = weight.data, weight.data.clone()
        if file:  # or the file and its copy would both be in memory
            release_pages(mapped.data_ptr(), mapped.nbytes)
    return (device.place.type == "cpu" and file) or table.to(device.place)


class Blocks:
    """A network without its token embeddings, on a device. It gives the states at some depths."""

    def __init__(
        self,
        network: PreTrainedModel,
        table: Table,
        depths: Sequence[int],
        device: Device,
        packed: bool = True,
    ) -> None:
        self.table, self._depths, self._device = table, depths, device
        self._network, config = network.requires_grad_(False).eval(), network.config
        self._packed = packed and can_pack(config)
        if self._packed:
            self._first_position = config.pad_token_id + 1 if _PACKED[config.model_type] else 0
            AttentionInterface.register("trimtab", packed_attention)
            network.set_attn_implementation("trimtab")
            for name in [name for name, one in network.named_modules() if isinstance(one, nn.Linear)]:
                weight, bias = (one.data for one in network.get_submodule(name).parameters())
                network.set_submodule(name, device.linear_for_batches(weight, bias))
        nn.Module.to(network, device.place, device.dtype)

    @torch.inference_mode()
    def __call__(self, rows: Sequence[Sequence[int]]) -> list[Tensor]:
        """Each row's states, [tokens, depths, D]. A row includes the tokens that the model expects."""
        order = sorted(range(len(rows)), key=lambda at: len(rows[at]))  # equal lengths share attention
        by_length = [rows[at] for at in order]
        line = self._in_one_line(by_length) if self._packed else self._length_by_length(by_length)
        lengths = [len(row) for row in by_length]
        own = dict(zip(order, line[: sum(lengths)].split(lengths), strict=True))
        return [own[at] for at in range(len(rows))]

    def _length_by_length(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """The plain way: a stock pass for each run of equally long rows, which need no padding."""
        return torch.cat([self._states(list(run)) for _, run in groupby(rows, len)])

    def _in_one_line(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """The fast way: one pass, in which attention keeps the rows apart."""
        filler = [0] * self._device.padding(sum(map(len, rows)))
        rows = [*rows, filler] if filler else rows
        positions = torch.tensor([[self._first_position + at for row in rows for at in range(len(row))]])
        return self._states(
            [[token for row in rows for token in row]],
            position_ids=positions.to(self._device.place),
            token_type_ids=torch.zeros_like(positions, device=self._device.place),
            packing=both_ways([len(row) for row in rows]),
        )

    def _states(self, tokens: Sequence[Sequence[int]], **inputs: object) -> Tensor:
        """[B, T] -> [B * T, depths, D]"""
        embedded = self.table[torch.tensor(tokens, device=self._device.place)].to(self._device.dtype)
        states = self._network(inputs_embeds=embedded, output_hidden_states=True, **inputs).hidden_states
        return torch.stack([states[depth].flatten(0, 1) for depth in self._depths], dim=1)


class EncoderPasses:
    """The reader's weights on a device. Call it as an `Encode`. The checkpoint is used up."""

    def __init__(self, checkpoint: EncoderCheckpoint, device: Device, packed: bool = True) -> None:
        self.info, self.device, network = checkpoint.info, device, checkpoint.network
        self.config, table = deepcopy(network.config), take_table(network, checkpoint.embeddings, device)
        self.blocks = Blocks(network, table, self.info.depths, device, packed)

    def __call__(self, texts: Sequence[Sequence[int]]) -> Tensor:
        return own_states(self.blocks, self.info, texts)


def own_states(blocks: Blocks, info: EncoderInfo, texts: Sequence[Sequence[int]]) -> Tensor:
    """The states of texts' own tokens, [T, depths, D]."""
    rows = zip(texts, blocks([info.row(text) for text in texts]), strict=True)
    return torch.cat([states[1 : 1 + len(text)] for text, states in rows])
