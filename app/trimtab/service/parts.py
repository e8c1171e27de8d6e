"""The parts that a server and a worker process both need, and the threads that run jobs with them."""

import asyncio
from contextlib import ExitStack, closing
from dataclasses import dataclass

from trimtab.concepts.detector import DetectorLearner
from trimtab.concepts.learning import Learner
from trimtab.concepts.reading import SentenceReader
from trimtab.detection.text.segments import Segmenter
from trimtab.detection.token_level.features import Featurizer
from trimtab.jobs.audit import AuditJob
from trimtab.jobs.concept import ConceptJob
from trimtab.jobs.detector import DetectorJob
from trimtab.jobs.scan import ScanJob
from trimtab.jobs.worker import JobKind, Worker
from trimtab.memory import release_memory
from trimtab.service.library import Library
from trimtab.service.loading import Loaded, OpenModel, open_models
from trimtab.service.scorers import Scorers
from trimtab.settings import Settings
from trimtab.steering.calibration import Calibrator
from trimtab.store.arrays import ArrayStore
from trimtab.store.audits import AuditStore
from trimtab.store.carrying import Carrier
from trimtab.store.catalogue import Catalogue
from trimtab.store.database import Database, open_database
from trimtab.store.detectors import DetectorStore
from trimtab.store.jobs import JobStore
from trimtab.store.pool import PoolStore
from trimtab.store.redis import Redis
from trimtab.store.scans import ScanStore


@dataclass(frozen=True)
class Parts:
    """The parts that a server and a worker both need."""

    loaded: Loaded
    database: Database
    redis: Redis | None
    learners: dict[str, DetectorLearner]
    """By the fingerprint of their reader."""
    scorers: Scorers
    featurizer: Featurizer | None
    catalogue: Catalogue
    carrier: Carrier
    arrays: ArrayStore
    detectors: DetectorStore
    audits: AuditStore
    scans: ScanStore
    jobs: JobStore

    @property
    def sentence_tokens(self) -> int:
        """How many tokens of an uploaded sentence the served model reads."""
        model = self.loaded.reader.model
        room = model.context - len(model.tokenizer.prefix) - len(model.tokenizer.suffix)
        return min(self.loaded.settings.max_sentence_tokens, room)


def open_parts(settings: Settings, open_model: OpenModel, stack: ExitStack) -> Parts:
    """Open the database and Redis before the models, so that a wrong address is reported at once."""
    database = stack.enter_context(closing(open_database(settings.database_url, settings.data_dir)))
    redis = stack.enter_context(closing(Redis(settings.redis_url))) if settings.redis_url else None
    loaded = stack.enter_context(open_models(settings, open_model))
    readers = {key: (encoder, Segmenter(encoder.info)) for key, encoder in loaded.encoders.items()}
    featurizer = Featurizer(loaded.reader.model) if loaded.has_model else None
    catalogue, arrays, detectors = (
        Catalogue(database, loaded.models),
        ArrayStore(database),
        DetectorStore(database),
    )
    library = Library(catalogue, arrays, detectors, loaded.models)
    return Parts(
        loaded=loaded,
        database=database,
        redis=redis,
        learners={
            key: DetectorLearner(SentenceReader(*reader), settings.detector_sentences)
            for key, reader in readers.items()
        },
        scorers=Scorers(
            readers, (loaded.reader, featurizer) if featurizer else None, library, loaded.settings
        ),
        featurizer=featurizer,
        catalogue=catalogue,
        carrier=Carrier(database, loaded.models),
        arrays=arrays,
        detectors=detectors,
        scans=ScanStore(database, loaded.models),
        audits=AuditStore(database, loaded.models),
        jobs=JobStore(database, loaded.models.fingerprints, settings.lease_seconds),
    )


def start_workers(parts: Parts, stack: ExitStack) -> Worker:
    """Start workers for detectors, scans and all other jobs. Return the first, which wakes the rest."""
    models, learners = parts.loaded.models, parts.learners
    if models.reader_fingerprint != models.fingerprint:  # the served model would delay the start for too long
        asyncio.run(learners[models.reader_fingerprint].prepare())
    release_memory()
    parts.carrier.catch_up()
    first = Worker(parts.jobs, [DetectorJob(learners, parts.catalogue, parts.detectors)])
    scan = ScanJob(parts.scorers.named, parts.catalogue, parts.scans)
    stack.enter_context(Worker(parts.jobs, [scan], ahead=first))
    if parts.featurizer:
        stack.enter_context(Worker(parts.jobs, _slower_jobs(parts, parts.featurizer), ahead=first))
    return stack.enter_context(first)


def _slower_jobs(parts: Parts, featurizer: Featurizer) -> list[JobKind]:
    """The kinds of job that run on the served model. A new kind is added to the list here."""
    settings, reader, writer = parts.loaded.settings, parts.loaded.reader, parts.loaded.writer
    learner = Learner(
        reader,
        writer,
        featurizer,
        parts.learners[parts.loaded.models.reader_fingerprint].lexicon,
        Calibrator(reader, writer, settings.calibration_samples),
        PoolStore(parts.database, reader.model.fingerprint),
        max_tokens=parts.sentence_tokens,
        sample_size=settings.sample_size,
        stored_experts=settings.stored_experts,
    )
    return [
        ConceptJob(learner, parts.catalogue),
        AuditJob(
            reader,
            writer,
            parts.scorers.named,
            settings.max_rewinds,
            parts.catalogue,
            parts.arrays,
            parts.audits,
        ),
    ]
