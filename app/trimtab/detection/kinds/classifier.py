"""A concept that is one label of a sequence classifier. Any sentences are learned on top of that."""

import asyncio
from collections.abc import Sequence
from typing import Any

import torch

from trimtab.detection.addends import Added, Addend, Classifying
from trimtab.detection.kinds.learned.detector import Detector
from trimtab.detection.kinds.learned.kind import Label, Learned
from trimtab.detection.kinds.learned.packing import SCREENED, signature, signed
from trimtab.detection.kinds.protocol import Detectors, Fitted, Lesson, Tensors, Tools
from trimtab.engine.tasks import OnProgress
from trimtab.errors import InvalidRequest, StartupError
from trimtab.tensor_checks import check_sound

_SHAPE = 'classifier: give {"model": NAME, "label": LABEL}, perhaps "screened": true, and nothing else.'
_LABELS_SHOWN = 30


class FromClassifier:
    """The `Kind` whose configuration names a model and a label."""

    learns = True

    def __init__(self, tools: Tools) -> None:
        self._tools, self._learned = tools, Learned(tools)

    def validate(self, config: Any) -> None:
        self._label(config)

    async def fit(self, lesson: Lesson, on_progress: OnProgress) -> Fitted:
        label = await asyncio.to_thread(self._label, lesson.config)
        if lesson.sentences:
            return await self._learned.fit(lesson, on_progress, label)
        return Fitted(signature(label[0]))

    def load(self, config: Any, tensors: Tensors) -> Detector:
        if tensors.keys() != {"classifier"}:
            return self._learned.load(None, tensors)
        classifier, (named, label) = signed(tensors, self._tools), self._label(config)
        check_sound("classifier", classifier is named)
        screen = self._tools.screen(classifier) if config.get(SCREENED) else None
        addend = Addend(Classifying(classifier), torch.eye(len(classifier.labels))[label], screen=screen)
        return Detector.blank(self._tools.reader.info, [addend])

    def scoring(self, detectors: Sequence[Detector]) -> Detectors[Any]:
        """The reader makes no pass unless one of them is screened, or has learned from sentences."""
        if any(one.head.weights.any() for one in detectors):
            return self._learned.scoring(detectors)
        return Added([one.addends for one in detectors])

    def _label(self, config: Any) -> Label:
        match config:
            case {"model": str(model), "label": str(label), **others} if others in ({}, {SCREENED: True}):
                try:
                    labels = (classifier := self._tools.classifiers[model]).labels
                except StartupError as error:
                    raise InvalidRequest(f"classifier: {error}", field="classifier") from error
                if label in labels:
                    return classifier, labels.index(label)
                shown = ", ".join(labels[:_LABELS_SHOWN])
                raise InvalidRequest(
                    f"classifier: {model} has no label {label[:100]!a}. It has: {shown}.", field="classifier"
                )
        raise InvalidRequest(_SHAPE, field="classifier")
