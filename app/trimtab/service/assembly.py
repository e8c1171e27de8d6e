"""The one place where a server or a worker is put together, started, and stopped in the reverse order."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from trimtab.concepts.detector import DetectorLearner
from trimtab.concepts.learning import Learner
from trimtab.datasets.dataset import DatasetBuilder
from trimtab.datasets.files.reading import FileReader
from trimtab.detection.segments import Segmenter
from trimtab.detection.token_level.features import Featurizer
from trimtab.engine.encoder import Encoder
from trimtab.jobs.audit import AuditJob
from trimtab.jobs.concept import ConceptJob
from trimtab.jobs.detector import DetectorJob
from trimtab.jobs.notifier import WorkerNotifier
from trimtab.jobs.worker import JobKind, Worker
from trimtab.memory import release_memory
from trimtab.service.audits import Audits
from trimtab.service.concepts import Concepts
from trimtab.service.detection import Detection
from trimtab.service.generation import Inference
from trimtab.service.keys import Keyring, Rates
from trimtab.service.library import Library
from trimtab.service.loading import Loaded, OpenModel, open_engine, open_models
from trimtab.service.metrics import Metrics
from trimtab.service.policies import Policies
from trimtab.service.prediction import Prediction
from trimtab.service.relaying import Relaying
from trimtab.service.service import Service
from trimtab.service.steering import Contrasts, Steering
from trimtab.service.waiting import Waiting, WriteThreads
from trimtab.settings import Settings
from trimtab.store.arrays import ArrayStore
from trimtab.store.audits import AuditStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.database import Database, open_database
from trimtab.store.detectors import DetectorStore
from trimtab.store.jobs import JobStore
from trimtab.store.keys import KeyStore
from trimtab.store.policies import PolicyStore
from trimtab.store.pool import PoolStore
from trimtab.store.redis import Redis
from trimtab.store.versions import VersionStore
from trimtab.upstream.server import Upstream

log = logging.getLogger(__name__)


@contextmanager
def open_service(settings: Settings, open_model: OpenModel = open_engine) -> Iterator[Service]:
    """Start everything that a server's routes use. Without Redis, that includes the workers' threads."""
    with ExitStack() as stack:
        parts = _open_parts(settings, open_model, stack)
        keyring = stack.enter_context(Keyring(KeyStore(parts.database)))
        if parts.redis:
            log.info("Jobs are left to `trimtab worker`")
            wake_worker = WorkerNotifier(parts.redis, parts.loaded.models.fingerprint).notify
        else:
            if parts.database.is_file:
                parts.jobs.recover()
            wake_worker = _start_workers(parts, stack).wake
        service = _service(parts, keyring, stack.enter_context(WriteThreads()), wake_worker)
        service.concepts.carry_over()
        if settings.starters:
            service.concepts.add_starters()
        yield service


@contextmanager
def open_worker(settings: Settings) -> Iterator[Loaded]:
    """Run the jobs that servers announce through Redis. Yield the models, for checks of their health."""
    with ExitStack() as stack:
        parts = _open_parts(settings, open_engine, stack)
        assert parts.redis
        notifier, workers = WorkerNotifier(parts.redis, parts.loaded.models.fingerprint), ExitStack()
        # The workers stop first, since the notifier waits for its callback.
        with notifier.listening(_start_workers(parts, workers).drain), workers:
            yield parts.loaded


@dataclass(frozen=True)
class _Parts:
    """The parts that a server and a worker both need."""

    loaded: Loaded
    database: Database
    redis: Redis | None
    readers: dict[str, tuple[Encoder, Segmenter]]
    featurizer: Featurizer | None
    catalogue: Catalogue
    versions: VersionStore
    arrays: ArrayStore
    detectors: DetectorStore
    audits: AuditStore
    jobs: JobStore

    @property
    def sentence_tokens(self) -> int:
        """How many tokens of an uploaded sentence the served model reads."""
        model = self.loaded.reader.model
        room = model.context - len(model.tokenizer.prefix) - len(model.tokenizer.suffix)
        return min(self.loaded.settings.max_sentence_tokens, room)


def _open_parts(settings: Settings, open_model: OpenModel, stack: ExitStack) -> _Parts:
    """Open the database and Redis before the models, so that a wrong address is reported at once."""
    database = stack.enter_context(closing(open_database(settings.database_url, settings.data_dir)))
    redis = stack.enter_context(closing(Redis(settings.redis_url))) if settings.redis_url else None
    loaded = stack.enter_context(open_models(settings, open_model))
    return _Parts(
        loaded=loaded,
        database=database,
        redis=redis,
        readers={key: (encoder, Segmenter(encoder.info)) for key, encoder in loaded.encoders.items()},
        featurizer=Featurizer(loaded.reader.model) if loaded.has_model else None,
        catalogue=Catalogue(database, loaded.models),
        versions=VersionStore(database, loaded.models),
        arrays=ArrayStore(database),
        detectors=DetectorStore(database),
        audits=AuditStore(database, loaded.models),
        jobs=JobStore(database, loaded.models.fingerprints, settings.lease_seconds),
    )


def _start_workers(parts: _Parts, stack: ExitStack) -> Worker:
    """Start a worker for detectors and one for all other jobs. Return the first, which wakes the second."""
    settings, models = parts.loaded.settings, parts.loaded.models
    limits = settings.max_sentence_tokens, settings.detector_sentences
    learners = {key: DetectorLearner(*reader, *limits) for key, reader in parts.readers.items()}
    if models.reader_fingerprint != models.fingerprint:  # the served model would delay the start for too long
        asyncio.run(learners[models.reader_fingerprint].prepare())
    release_memory()
    parts.versions.catch_up()
    first = Worker(parts.jobs, [DetectorJob(learners, parts.catalogue, parts.detectors)])
    if parts.featurizer:
        stack.enter_context(Worker(parts.jobs, _slower_jobs(parts, parts.featurizer), ahead=first))
    return stack.enter_context(first)


def _slower_jobs(parts: _Parts, featurizer: Featurizer) -> list[JobKind]:
    """The kinds of job that run on the served model. A new kind is added to the list here."""
    settings, reader, writer = parts.loaded.settings, parts.loaded.reader, parts.loaded.writer
    learner = Learner(
        reader,
        writer,
        featurizer,
        PoolStore(parts.database, reader.model.fingerprint),
        max_tokens=parts.sentence_tokens,
        sample_size=settings.sample_size,
        stored_experts=settings.stored_experts,
        calibration_samples=settings.calibration_samples,
    )
    return [
        ConceptJob(learner, parts.catalogue),
        AuditJob(reader, writer, parts.catalogue, parts.arrays, parts.audits),
    ]


def _service(
    parts: _Parts, keyring: Keyring, write_threads: WriteThreads, wake_worker: Callable[[], None]
) -> Service:
    loaded, policy_store = parts.loaded, PolicyStore(parts.database)
    settings, models, reader, writer = loaded.settings, loaded.models, loaded.reader, loaded.writer
    metrics, waiting = Metrics(writer, parts.jobs, parts.redis), Waiting(models.fingerprint)
    library = Library(parts.catalogue, parts.arrays, parts.detectors, models)
    served = (reader, parts.featurizer) if parts.featurizer else None
    detection = Detection(parts.readers, served, library, settings, metrics.count_trips)
    steering = Steering(writer, library, settings.max_interventions)
    contrasts = Contrasts(writer, library, settings.max_words)
    upstream = _upstream(settings)
    policies = Policies(models.model, policy_store, steering, detection, contrasts, bool(upstream))
    tokenizer = reader.model.tokenizer if loaded.has_model else loaded.encoder.info.tokenizer
    tokens = parts.sentence_tokens if loaded.has_model else settings.max_sentence_tokens
    builder = DatasetBuilder(
        tokenizer, settings.max_sentences, settings.sample_size, tokens, loaded.has_model
    )
    return Service(
        settings=settings,
        database=parts.database,
        redis=parts.redis,
        loaded=loaded,
        keyring=keyring,
        rates=Rates(settings.max_requests_per_minute, parts.redis),
        metrics=metrics,
        waiting=waiting,
        write_threads=write_threads,
        files=FileReader(
            settings.max_sentences, settings.max_unpacked_bytes, settings.max_sentence_characters
        ),
        concepts=Concepts(
            catalogue=parts.catalogue,
            store=parts.versions,
            arrays=parts.arrays,
            detectors=parts.detectors,
            policies=policy_store,
            builder=builder,
            writer=writer,
            models=models,
            max_queued_jobs=settings.max_queued_jobs,
            wake_worker=wake_worker,
            waiting=waiting,
        ),
        inference=Inference(writer, reader, policies, steering, detection, contrasts, settings, metrics),
        prediction=Prediction(reader, policies, steering, settings),
        detection=detection,
        audits=Audits(writer, parts.audits, contrasts, policies, steering, settings, wake_worker, waiting),
        policies=policies,
        relaying=Relaying(upstream, policies, detection, settings) if upstream else None,
    )


def _upstream(settings: Settings) -> Upstream | None:
    if not settings.upstream_url:
        return None
    limits = settings.upstream_timeout_seconds, settings.max_upstream_requests, settings.max_body_bytes
    return Upstream(str(settings.upstream_url), settings.upstream_key, *limits)
