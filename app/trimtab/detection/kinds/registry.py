"""The kinds of detector. A new one is a module beside this one, and a line in `KINDS`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from trimtab.detection.kinds.classifier import FromClassifier
from trimtab.detection.kinds.entities.kind import Entities
from trimtab.detection.kinds.exact import Exact
from trimtab.detection.kinds.learned.kind import Learned
from trimtab.detection.kinds.pattern import Pattern
from trimtab.detection.kinds.protocol import Kind, Tools
from trimtab.detection.kinds.terms import Terms

KINDS: dict[str, Callable[[Tools], Kind[Any]]] = {
    "learned": Learned,
    "classifier": FromClassifier,
    "terms": partial(Exact, Terms),
    "pattern": partial(Exact, Pattern),
    "entities": partial(Exact, Entities),
}

Kinds: TypeAlias = Mapping[str, Kind[Any]]
"""A process's own instance of each kind, by its name."""
