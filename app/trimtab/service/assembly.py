"""The one place where a server or a worker is put together, started, and stopped in the reverse order."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from trimtab.concepts.learning import Learner
from trimtab.datasets.dataset import DatasetBuilder
from trimtab.datasets.files.reading import FileReader
from trimtab.detection.features import Featurizer
from trimtab.engine.engine import Engine
from trimtab.engine.loading import load_model
from trimtab.engine.reader import Reader
from trimtab.engine.writer import Writer
from trimtab.jobs.audit import AuditJob
from trimtab.jobs.concept import ConceptJob
from trimtab.jobs.notifier import WorkerNotifier
from trimtab.jobs.worker import JobKind, Worker
from trimtab.service.audits import Audits
from trimtab.service.concepts import Concepts
from trimtab.service.detection import Detection
from trimtab.service.generation import Inference
from trimtab.service.keys import Keyring, Rates
from trimtab.service.library import Library
from trimtab.service.metrics import Metrics
from trimtab.service.policies import Policies
from trimtab.service.prediction import Prediction
from trimtab.service.service import Service
from trimtab.service.steering import Contrasts, Steering
from trimtab.service.waiting import Waiting, WriteThreads
from trimtab.settings import Settings
from trimtab.store.arrays import ArrayStore
from trimtab.store.audits import AuditStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.database import Database, open_database
from trimtab.store.jobs import JobStore
from trimtab.store.keys import KeyStore
from trimtab.store.policies import PolicyStore
from trimtab.store.pool import PoolStore
from trimtab.store.redis import Redis
from trimtab.store.versions import VersionStore

log = logging.getLogger(__name__)

OpenModel: TypeAlias = Callable[[Settings], AbstractContextManager[tuple[Reader, Writer, Settings]]]
"""Starts a model. It gives its two interfaces, and the settings with the limits that it really has."""


@contextmanager
def open_engine(settings: Settings) -> Iterator[tuple[Reader, Writer, Settings]]:
    """Load the model into this process and start its engine. This is the default `OpenModel`."""
    log.info("Loading %s", settings.model)
    weights = load_model(settings.model, settings.device, settings.dtype, settings.model_revision)
    model, device = weights.model, weights.device
    log.info("Loaded on %s in %s, with %d units", device.place, device.precision, model.units.count)
    chosen = settings.model_dump(include=settings.model_fields_set)
    settings = settings.model_copy(update=device.default_limits(model, chosen.get("max_batch")) | chosen)
    limits = settings.model_dump(include={"max_batch", "max_queue", "cache_tokens"})
    with device.serving(), Engine(weights, **limits) as engine:
        yield engine, engine, settings


@contextmanager
def open_service(settings: Settings, open_model: OpenModel = open_engine) -> Iterator[Service]:
    """Start everything that a server's routes use. Without Redis, that includes a worker's thread."""
    with ExitStack() as stack:
        parts = _open_parts(settings, open_model, stack)
        keyring = stack.enter_context(Keyring(KeyStore(parts.database)))
        if parts.redis:
            log.info("Jobs are left to `trimtab worker`")
            wake_worker = WorkerNotifier(parts.redis, parts.reader.model.fingerprint).notify
        else:
            if parts.database.is_file:
                parts.jobs.recover()
            wake_worker = stack.enter_context(_worker(parts)).wake
        service = _service(parts, keyring, stack.enter_context(WriteThreads()), wake_worker)
        service.concepts.carry_over()
        if settings.starters:
            service.concepts.add_starters()
        yield service


@contextmanager
def open_worker(settings: Settings) -> Iterator[Reader]:
    """Run the jobs that servers announce through Redis. Yield the model, for checks of its health."""
    with ExitStack() as stack:
        parts = _open_parts(settings, open_engine, stack)
        assert parts.redis
        worker, notifier = _worker(parts), WorkerNotifier(parts.redis, parts.reader.model.fingerprint)
        with notifier.listening(worker.drain), worker:
            yield parts.reader


@dataclass(frozen=True)
class _Parts:
    """The parts that a server and a worker both need."""

    settings: Settings
    database: Database
    redis: Redis | None
    reader: Reader
    writer: Writer
    featurizer: Featurizer
    catalogue: Catalogue
    versions: VersionStore
    arrays: ArrayStore
    audits: AuditStore
    jobs: JobStore

    @property
    def sentence_tokens(self) -> int:
        """How many tokens of an uploaded sentence are read."""
        model = self.reader.model
        room = model.context - len(model.tokenizer.prefix) - len(model.tokenizer.suffix)
        return min(self.settings.max_sentence_tokens, room)


def _open_parts(settings: Settings, open_model: OpenModel, stack: ExitStack) -> _Parts:
    """Open the database and Redis before the model, so that a wrong address is reported at once."""
    database = stack.enter_context(closing(open_database(settings.database_url, settings.data_dir)))
    redis = stack.enter_context(closing(Redis(settings.redis_url))) if settings.redis_url else None
    reader, writer, settings = stack.enter_context(open_model(settings))
    model = reader.model
    return _Parts(
        settings=settings,
        database=database,
        redis=redis,
        reader=reader,
        writer=writer,
        featurizer=Featurizer(model),
        catalogue=Catalogue(database, model.fingerprint),
        versions=VersionStore(database, model.name, model.fingerprint),
        arrays=ArrayStore(database),
        audits=AuditStore(database, model.name, model.fingerprint),
        jobs=JobStore(database, model.fingerprint, settings.lease_seconds),
    )


def _worker(parts: _Parts) -> Worker:
    """Build a worker for every kind of job. A new kind is added to the list here."""
    learner = Learner(
        parts.reader,
        parts.writer,
        parts.featurizer,
        PoolStore(parts.database, parts.reader.model.fingerprint),
        max_tokens=parts.sentence_tokens,
        sample_size=parts.settings.sample_size,
        stored_experts=parts.settings.stored_experts,
        calibration_samples=parts.settings.calibration_samples,
    )
    kinds: list[JobKind] = [
        ConceptJob(learner, parts.catalogue),
        AuditJob(parts.reader, parts.writer, parts.catalogue, parts.arrays, parts.audits),
    ]
    parts.versions.catch_up()
    return Worker(parts.jobs, kinds)


def _service(
    parts: _Parts, keyring: Keyring, write_threads: WriteThreads, wake_worker: Callable[[], None]
) -> Service:
    settings, reader, writer, model = parts.settings, parts.reader, parts.writer, parts.writer.model
    metrics, waiting = Metrics(writer, parts.jobs, parts.redis), Waiting(model.fingerprint)
    library = Library(parts.catalogue, parts.arrays, model.fingerprint)
    detection = Detection(reader, parts.featurizer, library, settings)
    steering = Steering(model, library, settings.max_interventions)
    contrasts = Contrasts(model.tokenizer, library, settings.max_words)
    policies = Policies(PolicyStore(parts.database), steering, detection, contrasts)
    builder = DatasetBuilder(
        model.tokenizer,
        settings.max_sentences,
        settings.sample_size,
        parts.sentence_tokens,
        model.can_generate,
    )
    return Service(
        settings=settings,
        database=parts.database,
        redis=parts.redis,
        model=model,
        reader=reader,
        writer=writer,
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
            builder=builder,
            fingerprint=model.fingerprint,
            max_queued_jobs=settings.max_queued_jobs,
            wake_worker=wake_worker,
            waiting=waiting,
        ),
        inference=Inference(writer, policies, steering, detection, contrasts, settings, metrics),
        prediction=Prediction(reader, policies, steering, settings),
        detection=detection,
        audits=Audits(writer, parts.audits, contrasts, policies, steering, settings, wake_worker, waiting),
        policies=policies,
    )
