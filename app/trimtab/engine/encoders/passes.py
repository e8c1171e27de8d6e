"""Forward passes of the encoder that detectors read with. They keep no state, so any thread may make one."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from trimtab.engine.step.attention import both_ways, packed_attention
from trimtab.engine.step.device import Device
from trimtab.model.encoder_checkpoint import EncoderCheckpoint

_PACKED = {"bert": False, "roberta": True, "xlm-roberta": True, "camembert": True}
"""The families whose texts can share one line, and whether their positions count from the padding token."""


class EncoderPasses:
    """An encoder's weights on a device. Call it as an `Encode`. The checkpoint is used up."""

    def __init__(self, checkpoint: EncoderCheckpoint, device: Device, packed: bool = True) -> None:
        self.info, self.device = checkpoint.info, device
        self._network = network = checkpoint.network.requires_grad_(False).eval()
        table = network.get_input_embeddings().get_parameter("weight").data
        self._table = (device.place.type == "cpu" and checkpoint.embeddings) or table.to(device.place)
        network.set_input_embeddings(nn.Embedding(1, table.shape[1]))  # `_states` does the looking up
        for weight in network.parameters():  # so that transformers' own mapping of the file can end
            weight.data = weight.data.clone()
        config = network.config
        absolute = getattr(config, "position_embedding_type", None) in (None, "absolute")
        self._packed = packed and absolute and config.model_type in _PACKED
        if self._packed:
            self._first_position = config.pad_token_id + 1 if _PACKED[config.model_type] else 0
            AttentionInterface.register("trimtab", packed_attention)
            network.set_attn_implementation("trimtab")
            for name, layer in list(network.named_modules()):
                if isinstance(layer, nn.Linear):
                    network.set_submodule(name, device.linear_for_batches(layer.weight.data, layer.bias.data))
        nn.Module.to(network, device.place, device.dtype)

    @torch.inference_mode()
    def __call__(self, texts: Sequence[Sequence[int]]) -> Tensor:
        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))  # equal lengths share attention
        by_length = [texts[at] for at in order]
        rows = [self.info.row(text) for text in by_length]
        line = self._in_one_line(rows) if self._packed else self._length_by_length(rows)
        places = torch.tensor(self.info.own_places(by_length)).split([len(text) for text in by_length])
        own = dict(zip(order, places, strict=True))
        return line[torch.cat([own[at] for at in range(len(texts))]).to(line.device)]

    def _length_by_length(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """The plain way: a stock pass for each run of equally long rows, which need no padding."""
        return torch.cat([self._states(list(run)) for _, run in groupby(rows, len)])

    def _in_one_line(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """The fast way: one pass, in which attention keeps the rows apart."""
        filler = [0] * self.device.padding(sum(map(len, rows)))
        rows = [*rows, filler] if filler else rows
        positions = torch.tensor([[self._first_position + at for row in rows for at in range(len(row))]])
        return self._states(
            [[token for row in rows for token in row]],
            position_ids=positions.to(self.device.place),
            token_type_ids=torch.zeros_like(positions, device=self.device.place),
            packing=both_ways([len(row) for row in rows]),
        )

    def _states(self, tokens: Sequence[Sequence[int]], **inputs: object) -> Tensor:
        """[B, T] -> [B * T, depths, D]"""
        embedded = self._table[torch.tensor(tokens, device=self.device.place)].to(self.device.dtype)
        states = self._network(inputs_embeds=embedded, output_hidden_states=True, **inputs).hidden_states
        return torch.stack([states[depth].flatten(0, 1) for depth in self.info.depths], dim=1)
