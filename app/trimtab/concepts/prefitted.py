"""The starters' detectors as they come out on the default models, so that a new server need not fit them.

`scripts/fit-starters` writes the files, after any change to their sentences or to how detectors are fitted.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from trimtab.detection.kinds.protocol import Fitted, Tools
from trimtab.sentences.labelled import Labelled

FOLDER = Path(__file__).with_name("fitted")
_HELD_OUT, _NGRAMS = "held_out", "ngram_weights"


@dataclass(frozen=True)
class Prefitted:
    """Finds a fit by its sentences and by the models that read them."""

    tools: Tools

    def find(self, sentences: Sequence[Labelled]) -> Fitted | None:
        if {source for *_, source in sentences} != {"starter"} or len(sentences) > self.tools.max_sentences:
            return None
        if not (file := self._file(sentences)).exists():
            return None
        with np.load(file, allow_pickle=False) as stored:
            tensors = {name: torch.from_numpy(stored[name]) for name in stored}
        tensors[_NGRAMS], positives = tensors[_NGRAMS].float(), sum(positive for _, positive, _ in sentences)
        held_out = dict(enumerate(tensors.pop(_HELD_OUT).tolist()))
        return Fitted(tensors, positives, len(sentences) - positives, held_out, ready_made=True)

    def save(self, sentences: Sequence[Labelled], fitted: Fitted) -> None:
        arrays = {name: one.numpy() for name, one in fitted.tensors.items()}
        arrays[_NGRAMS] = arrays[_NGRAMS].astype(np.float16)
        arrays[_HELD_OUT] = np.array([fitted.held_out[at] for at in range(len(sentences))])
        np.savez_compressed(self._file(sentences), allow_pickle=False, **arrays)

    def _file(self, sentences: Sequence[Labelled]) -> Path:
        classifiers = self.tools.classifiers
        base = classifiers.base and (classifiers.base, classifiers[classifiers.base].fingerprint)
        described = json.dumps([self.tools.reader.info.fingerprint, base, sentences])
        return FOLDER / f"{hashlib.sha256(described.encode()).hexdigest()[:16]}.npz"
