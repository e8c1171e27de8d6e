"""The kinds of detector. A new one is a module beside this one, and a line in `KINDS`."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from trimtab.detection.kinds.classifier import FromClassifier
from trimtab.detection.kinds.learned.kind import Learned
from trimtab.detection.kinds.protocol import Kind, Tools

KINDS: dict[str, Callable[[Tools], Kind[Any]]] = {
    "learned": Learned,
    "classifier": FromClassifier,
}

Kinds: TypeAlias = Mapping[str, Kind[Any]]
"""A process's own instance of each kind, by its name."""
