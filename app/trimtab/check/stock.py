"""The answer to compare with: stock transformers under plain hooks, in float32, on the CPU.

Each weight is converted as it is used, so this takes little memory beside the engine's own copy.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization
from torch.nn.utils.rnn import pad_sequence

from trimtab.engine.edits import Edit
from trimtab.model.checkpoint import read_checkpoint
from trimtab.model.info import Site


class _InFloat32(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


class Stock:
    """A checkpoint as transformers runs it."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        checkpoint = read_checkpoint(name, revision)
        self._model, self._network = checkpoint.info, checkpoint.network.requires_grad_(False).eval()
        for module in list(self._network.modules()):
            for weight, _ in list(module.named_parameters(recurse=False)):
                module.register_forward_hook(lambda *_: checkpoint.stored.release())
                register_parametrization(module, weight, _InFloat32(), unsafe=True)

    @torch.no_grad()
    def outputs(self, texts: Sequence[Sequence[int]], edits: Sequence[Edit | None]) -> list[Tensor]:
        """For each text under its edit, the logits after each token, [T, V], or an encoder's states, [T, D].

        For T5, they are those after each token of the answer.
        """
        inputs: dict[str, Any] = {}
        if self._model.tokenizer.answers_apart:
            cuts = [self._model.tokenizer.source_length(text) for text in texts]
            sources = [text[:cut] for text, cut in zip(texts, cuts, strict=True)]
            texts = [text[cut:] for text, cut in zip(texts, cuts, strict=True)]
            inputs["decoder_input_ids"] = _padded(texts)
        else:
            sources = list(texts)
        inputs |= {
            "input_ids": _padded(sources),
            "attention_mask": _padded([[1] * len(one) for one in sources]),
        }
        with ExitStack() as hooks:
            for site in self._model.editable.sites:
                module = self._network.get_submodule(site.name)
                hooks.enter_context(module.register_forward_hook(partial(_edited, site, edits)))
            output = self._network(**inputs, use_cache=False)[0]
        return [its[: len(text)] for its, text in zip(output, texts, strict=True)]


def _padded(texts: Sequence[Sequence[int]]) -> Tensor:
    return pad_sequence([torch.tensor(text) for text in texts], batch_first=True)


def _edited(site: Site, edits: Sequence[Edit | None], _: nn.Module, __: object, output: Any) -> None:
    """Change each text's part of a module's output, [B, T, width], in place."""
    for z, edit in zip(output[0] if isinstance(output, tuple) else output, edits, strict=True):
        if edit:
            gates = [gate for gate in edit.gates if gate.site == site]
            z += sum((z @ gate.probe - gate.floor).relu()[:, None] * gate.push for gate in gates)
            here = (edit.units >= site.units.start) & (edit.units < site.units.stop)
            columns = edit.units[here] - site.units.start
            z[:, columns] = z[:, columns] * edit.scale[here] + edit.shift[here]
