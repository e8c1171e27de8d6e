"""What the exact kinds share: their configuration is all that there is to a detector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trimtab.detection.kinds.protocol import Fitted, Lesson, Tensors, Tools
from trimtab.detection.matching import Matcher
from trimtab.engine.tasks import OnProgress


@dataclass
class Exact:
    """The `Kind` of the matchers that `build` makes. That raises `InvalidRequest` for a bad configuration."""

    build: Callable[[Any, Tools], Matcher]
    tools: Tools
    learns: bool = False

    def validate(self, config: Any) -> None:
        self.build(config, self.tools)

    async def fit(self, lesson: Lesson, on_progress: OnProgress) -> Fitted:
        return Fitted()

    def load(self, config: Any, tensors: Tensors) -> Matcher:
        return self.build(config, self.tools)

    def scoring(self, detectors: Sequence[Matcher]) -> Sequence[Matcher]:
        return detectors
