"""What a kind of detector must do. Scorers, guards, jobs and exports know a kind only through this.

`text/` cuts and folds a text, and pools its passages' scores. So a kind only scores passages, unless it is
exact: then its detector is a `Matcher`, and `exact.py` does the rest.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

from torch import Tensor

from trimtab.detection.classifiers import Classifiers
from trimtab.detection.matching import Matcher
from trimtab.detection.screen import Screen
from trimtab.detection.states import Encoder, States
from trimtab.detection.text.passages import Passages
from trimtab.detection.text.segments import Segment, Segmenter
from trimtab.engine.reader import Reader, Tuner
from trimtab.engine.tasks import OnProgress
from trimtab.sentences.labelled import Labelled

Detector = TypeVar("Detector")
Gist = TypeVar("Gist")
Tensors: TypeAlias = Mapping[str, Tensor]


@dataclass(frozen=True)
class Recipe:
    """A version's kind, and its configuration: the JSON that an upload has under the kind's name."""

    kind: str = "learned"
    config: Any = None


@dataclass(frozen=True)
class Tools:
    """What a process gives each kind to work with."""

    reader: Reader
    segmenter: Segmenter
    classifiers: Classifiers
    tuner: Tuner
    max_sentences: int
    """The most that a detector learns from."""
    screen: Callable[..., Screen | None] = lambda _: None
    """Gives the one for a classifier, if there is any."""


@dataclass(frozen=True)
class Unlabelled:
    """N texts of a pile, which show a fit what ordinary traffic is, and which it scores."""

    readings: Tensors
    random: Tensor
    """Whether each is of the pile's random sample, [N]."""


@dataclass(frozen=True)
class Lesson:
    """What a version's detector is fitted from."""

    config: Any
    sentences: Sequence[Labelled]
    readings: Callable[[], Iterable[Tensors]]
    """What earlier fits of its concept have kept, so that no sentence is read twice."""
    keep: Callable[[Tensors], None]
    tune: bool = False
    """Whether to try a tuned copy of the reader too, which takes minutes."""
    unlabelled: Unlabelled | None = None


@dataclass(frozen=True)
class Fitted:
    """What is stored of a detector, and what was measured of it."""

    tensors: Tensors = field(default_factory=dict)
    positives: int = 0
    negatives: int = 0
    held_out: Mapping[int, float] = field(default_factory=dict)
    """The score of the sentence at each position, from a detector that never saw it."""
    warnings: Sequence[str] = ()
    about_groups: Sequence[float] = ()
    """Its scores of the harmless sentences about groups of people."""
    tuned: bool = False
    ready_made: bool = False
    """Whether it came with the product, and so needs no check."""
    unlabelled: Sequence[float] = ()
    """The score of each of the lesson's unlabelled texts, from a detector that never saw it."""


class Detectors(Protocol[Gist]):
    """C detectors that score together."""

    @property
    def encoders(self) -> Set[Encoder]:
        """Those that must read a segment, whose results are then in its `states`."""

    def gists(self, segments: Sequence[Segment], states: Sequence[States]) -> Sequence[Gist]:
        """What `score` needs of each segment, which is kept while the states are dropped."""

    def score(self, passages: Passages, segments: Sequence[Segment], gists: Sequence[Gist]) -> Tensor:
        """The log-odds that each passage counts for, [P, C]. They must be finite."""

    def salience(self, segments: Sequence[Segment], states: Sequence[States]) -> Tensor:
        """How much each token speaks for each concept, [T, C]. The highest become spans."""


class Kind(Protocol[Detector]):
    """One way to make a detector. Any thread may call it."""

    learns: bool
    """Whether it takes sentences."""

    def validate(self, config: Any) -> None:
        """Raise `InvalidRequest` unless a detector can be made from this configuration."""

    async def fit(self, lesson: Lesson, on_progress: OnProgress) -> Fitted: ...

    def load(self, config: Any, tensors: Tensors) -> Detector:
        """Make a fitted detector ready for use.

        Raise `UnreadableFile` if `fit` cannot have given these, and `OtherModel` if it used other weights.
        """

    def scoring(self, detectors: Sequence[Detector]) -> Detectors[Any] | Sequence[Matcher]: ...
