"""Everything that a route can ask for. `assembly` builds it."""

from dataclasses import dataclass

from trimtab.datasets.files.reading import FileReader
from trimtab.model.info import ModelInfo
from trimtab.service.audits import Audits
from trimtab.service.concepts import Concepts
from trimtab.service.decisions import Decisions
from trimtab.service.detection import Detection
from trimtab.service.examples import Examples
from trimtab.service.exports import Exports
from trimtab.service.generation import Inference
from trimtab.service.keys import Keyring, Rates
from trimtab.service.loading import Loaded
from trimtab.service.metrics import Metrics
from trimtab.service.piles import Piles
from trimtab.service.policies import Policies
from trimtab.service.prediction import Prediction
from trimtab.service.relaying import Relaying
from trimtab.service.scans import Scans
from trimtab.service.uploads import Uploads
from trimtab.service.waiting import Waiting, WriteThreads
from trimtab.settings import Settings
from trimtab.store.database import Database
from trimtab.store.redis import Redis


@dataclass(frozen=True)
class Service:
    """The parts of a running server. A route takes it as `TheService`."""

    settings: Settings
    database: Database
    redis: Redis | None
    loaded: Loaded
    keyring: Keyring
    rates: Rates
    metrics: Metrics
    waiting: Waiting
    files: FileReader
    concepts: Concepts
    uploads: Uploads
    piles: Piles
    exports: Exports
    inference: Inference
    prediction: Prediction
    detection: Detection
    examples: Examples
    scans: Scans
    decisions: Decisions
    audits: Audits
    policies: Policies
    relaying: Relaying | None
    """None if no upstream is set."""
    write_threads: WriteThreads

    @property
    def model(self) -> ModelInfo:
        """The served model. A server without one raises `CannotWrite`."""
        return self.loaded.writer.model
