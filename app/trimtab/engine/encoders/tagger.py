"""Run a token classifier, through transformers' own pipeline."""

from typing import Any

from torch import nn

from trimtab.engine.reader import Tagger
from trimtab.engine.step.device import Device
from trimtab.model.classifier_checkpoint import ClassifierCheckpoint

_MOST_TOKENS, _BATCH = 512, 16


def tagger_of(checkpoint: ClassifierCheckpoint, device: Device) -> Tagger:
    from transformers import TokenClassificationPipeline  # which takes a second to import

    network, tokenizer = checkpoint.network.eval(), checkpoint.tokenizer
    context = getattr(network.config, "max_position_embeddings", _MOST_TOKENS) - 2
    tokenizer.model_max_length = min(context, _MOST_TOKENS)
    pipeline: Any = TokenClassificationPipeline(
        model=nn.Module.to(network, device.dtype),
        tokenizer=tokenizer,
        device=device.place,
        aggregation_strategy="max",
        stride=tokenizer.model_max_length // 8,
    )

    def tag(texts: list[str]) -> list[list[tuple[int, int, str]]]:
        device.claim()
        found = pipeline(texts, batch_size=_BATCH)
        return [[(one["start"], one["end"], one["entity_group"]) for one in its] for its in found]

    return Tagger({label.rpartition("-")[2] for label in (network.config.id2label or {}).values()}, tag)
