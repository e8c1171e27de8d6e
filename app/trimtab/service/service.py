"""Put the parts together, start them, and stop them in the reverse order."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trimtab.datasets.dataset import DatasetBuilder
from trimtab.datasets.files.reading import FileReader
from trimtab.engine.engine import Engine
from trimtab.jobs.concept import sentence_limit
from trimtab.jobs.doorbell import Doorbell
from trimtab.jobs.runtime import Runtime, open_runtime
from trimtab.service.audits import Audits
from trimtab.service.concepts import Concepts
from trimtab.service.contrasts import Contrasts
from trimtab.service.detection import Detection
from trimtab.service.inference import Inference
from trimtab.service.keyring import Keyring
from trimtab.service.library import Library
from trimtab.service.metrics import Metrics
from trimtab.service.policies import Policies
from trimtab.service.prediction import Prediction
from trimtab.service.rates import Rates
from trimtab.service.steering import Steering
from trimtab.service.waiting import Waiting
from trimtab.service.writers import Writers
from trimtab.settings import Settings
from trimtab.store.arrays import ArrayStore
from trimtab.store.database import Database
from trimtab.store.keys import KeyStore
from trimtab.store.policies import PolicyStore
from trimtab.store.redis import Redis
from trimtab.store.versions import VersionStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    redis: Redis | None
    engine: Engine
    keyring: Keyring
    rates: Rates
    metrics: Metrics
    waiting: Waiting
    files: FileReader
    concepts: Concepts
    inference: Inference
    prediction: Prediction
    detection: Detection
    audits: Audits
    policies: Policies
    writers: Writers


@contextmanager
def open_service(settings: Settings) -> Iterator[Service]:
    with (
        open_runtime(settings) as runtime,
        Keyring(KeyStore(runtime.database)) as keyring,
        _running_jobs(runtime) as wake_worker,
        Writers() as writers,
    ):
        service = _assemble(runtime, keyring, writers, wake_worker)
        service.concepts.carry_over()
        if settings.starters:
            service.concepts.add_starters()
        yield service


@contextmanager
def _running_jobs(runtime: Runtime) -> Iterator[Callable[[], None]]:
    """Gives the way to wake whoever runs them."""
    if runtime.redis:
        log.info("Jobs are left to `trimtab worker`")
        yield Doorbell(runtime.redis, runtime.engine.model.fingerprint).ring
        return
    if runtime.database.is_file:
        runtime.jobs.recover()
    with runtime.worker() as worker:
        yield worker.wake


def _assemble(
    runtime: Runtime, keyring: Keyring, writers: Writers, wake_worker: Callable[[], None]
) -> Service:
    settings, engine, model = runtime.settings, runtime.engine, runtime.engine.model
    metrics, waiting = Metrics(runtime), Waiting(model.fingerprint)
    arrays = ArrayStore(runtime.database)
    library = Library(runtime.catalogue, arrays, model.fingerprint)
    detection = Detection(engine, runtime.reader, library, settings)
    steering = Steering(model, library, settings.max_interventions)
    contrasts = Contrasts(model.tokenizer, library, settings.max_words)
    policies = Policies(PolicyStore(runtime.database), steering, detection, contrasts)
    return Service(
        settings=settings,
        database=runtime.database,
        redis=runtime.redis,
        engine=engine,
        keyring=keyring,
        rates=Rates(settings.max_requests_per_minute, runtime.redis),
        metrics=metrics,
        waiting=waiting,
        files=FileReader(
            settings.max_sentences, settings.max_unpacked_bytes, settings.max_sentence_characters
        ),
        concepts=Concepts(
            catalogue=runtime.catalogue,
            store=VersionStore(runtime.database, model.name, model.fingerprint),
            arrays=arrays,
            builder=DatasetBuilder(
                model.tokenizer,
                settings.max_sentences,
                settings.sample_size,
                sentence_limit(model, settings),
                model.family.writes,
            ),
            fingerprint=model.fingerprint,
            max_queued_jobs=settings.max_queued_jobs,
            wake_worker=wake_worker,
            waiting=waiting,
        ),
        inference=Inference(engine, policies, steering, detection, contrasts, settings, metrics),
        prediction=Prediction(engine, policies, steering, settings),
        detection=detection,
        audits=Audits(engine, runtime.audits, contrasts, policies, steering, settings, wake_worker, waiting),
        policies=policies,
        writers=writers,
    )
