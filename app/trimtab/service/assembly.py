"""The one place where a server or a worker is put together, started, and stopped in the reverse order."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from trimtab.datasets.dataset import DatasetBuilder
from trimtab.datasets.files.reading import FileReader
from trimtab.jobs.notifier import WorkerNotifier
from trimtab.service.audit_drafts import AuditDrafts
from trimtab.service.audits import Audits
from trimtab.service.concepts import Concepts
from trimtab.service.decisions import Decisions
from trimtab.service.detection import Detection
from trimtab.service.examples import Examples
from trimtab.service.exports import Exports
from trimtab.service.generation import Inference
from trimtab.service.keeper import Keeper
from trimtab.service.keys import Keyring, Rates
from trimtab.service.loading import Loaded, OpenModel, open_engine, upstream_address
from trimtab.service.metrics import Metrics
from trimtab.service.parts import Parts, open_parts, start_workers
from trimtab.service.piles import Piles
from trimtab.service.policies import Policies
from trimtab.service.prediction import Prediction
from trimtab.service.relaying import Relaying
from trimtab.service.scans import Scans
from trimtab.service.service import Service
from trimtab.service.starters import add_starters
from trimtab.service.steering import Contrasts, Steering
from trimtab.service.uploads import Uploads
from trimtab.service.waiting import Waiting, WriteThreads
from trimtab.settings import Settings
from trimtab.store.archive import Unpacker
from trimtab.store.carrying import Carrier
from trimtab.store.decisions import DecisionStore
from trimtab.store.keys import KeyStore
from trimtab.store.marks import MarkStore
from trimtab.store.policies import PolicyStore
from trimtab.store.uploads import UploadStore
from trimtab.store.versions import VersionStore
from trimtab.upstream.server import Upstream
from trimtab.upstream.vllm import Vllm

log = logging.getLogger(__name__)


@contextmanager
def open_service(settings: Settings, open_model: OpenModel = open_engine) -> Iterator[Service]:
    """Start everything that a server's routes use. Without Redis, that includes the workers' threads."""
    with ExitStack() as stack:
        parts = open_parts(settings, open_model, stack)
        keyring = stack.enter_context(Keyring(KeyStore(parts.database)))
        if parts.redis:
            log.info("Jobs are left to `trimtab worker`")
            wake_worker = WorkerNotifier(parts.redis, parts.loaded.models.fingerprint).notify
        else:
            if parts.database.is_file:
                parts.jobs.recover()
            wake_worker = start_workers(parts, stack).wake
        service = _service(parts, keyring, wake_worker, stack)
        service.uploads.carry_over()
        if settings.starters:
            add_starters(service.uploads, parts.loaded.classifiers)
        yield service


@contextmanager
def open_worker(settings: Settings) -> Iterator[Loaded]:
    """Run the jobs that servers announce through Redis. Yield the models, for checks of their health."""
    with ExitStack() as stack:
        parts = open_parts(settings, partial(open_engine, role="worker"), stack)
        assert parts.redis
        notifier, workers = WorkerNotifier(parts.redis, parts.loaded.models.fingerprint), ExitStack()
        # The workers stop first, since the notifier waits for its callback.
        with notifier.listening(start_workers(parts, workers).drain), workers:
            yield parts.loaded


def _service(parts: Parts, keyring: Keyring, wake_worker: Callable[[], None], stack: ExitStack) -> Service:
    loaded, database, scorers = parts.loaded, parts.database, parts.scorers
    settings, models, inspector, writer = loaded.settings, loaded.models, loaded.inspector, loaded.writer
    metrics, waiting = Metrics(writer, parts.jobs, parts.redis), Waiting(models.fingerprint)
    keeper = stack.enter_context(Keeper(DecisionStore(database)))
    detection = Detection(scorers, metrics, keeper)
    steering = Steering(writer, scorers.library, settings.max_interventions)
    contrasts = Contrasts(writer, scorers.library, settings.max_words)
    upstream = _upstream(loaded)
    policies = Policies(
        models.model,
        PolicyStore(database),
        steering,
        detection,
        contrasts,
        bool(upstream),
        isinstance(upstream, Vllm),
    )
    files = FileReader(settings.max_sentences, settings.max_unpacked_bytes, settings.max_sentence_characters)
    unpacker = Unpacker(settings.max_unpacked_bytes, settings.max_sentences, settings.max_sentence_characters)
    scans = Scans(parts.scans, settings.max_queued_jobs, wake_worker, waiting, files, scorers, policies)
    uploads = _uploads(parts, scans, waiting, wake_worker)
    drafts = AuditDrafts(writer, contrasts, policies, steering, scorers, settings)
    return Service(
        settings=settings,
        database=database,
        redis=parts.redis,
        loaded=loaded,
        keyring=keyring,
        rates=Rates(settings.max_requests_per_minute, parts.redis),
        metrics=metrics,
        waiting=waiting,
        write_threads=stack.enter_context(WriteThreads()),
        files=files,
        concepts=uploads.concepts,
        uploads=uploads,
        exports=Exports(parts.catalogue, parts.tensors, uploads, unpacker, loaded),
        inference=Inference(writer, inspector, policies, steering, detection, contrasts, settings, metrics),
        prediction=Prediction(inspector, policies, steering, settings),
        detection=detection,
        examples=Examples(parts.learned, parts.catalogue, parts.tensors),
        scans=scans,
        piles=uploads.piles,
        decisions=Decisions(DecisionStore(database), MarkStore(database)),
        audits=Audits(parts.audits, settings.max_queued_jobs, wake_worker, waiting, drafts),
        policies=policies,
        relaying=Relaying(upstream, policies, steering, detection, settings) if upstream else None,
    )


def _uploads(parts: Parts, scans: Scans, waiting: Waiting, wake_worker: Callable[[], None]) -> Uploads:
    loaded, settings, models = parts.loaded, parts.loaded.settings, parts.loaded.models
    tokenizer = loaded.inspector.model.tokenizer if loaded.has_model else loaded.reader.info.tokenizer
    tokens = parts.sentence_tokens if loaded.has_model else settings.max_sentence_tokens
    concepts = Concepts(
        catalogue=parts.catalogue,
        store=VersionStore(parts.database, models),
        tensors=parts.tensors,
        writer=loaded.writer,
        models=models,
        max_queued_jobs=settings.max_queued_jobs,
        wake_worker=wake_worker,
        waiting=waiting,
    )
    return Uploads(
        concepts=concepts,
        catalogue=parts.catalogue,
        store=UploadStore(parts.database, models),
        carrier=Carrier(parts.database, models),
        policies=PolicyStore(parts.database),
        marks=MarkStore(parts.database),
        builder=DatasetBuilder(
            tokenizer, settings.max_sentences, settings.sample_size, tokens, loaded.has_model
        ),
        kinds=parts.kinds,
        learned=parts.learned,
        piles=Piles(
            parts.piles,
            parts.catalogue,
            concepts,
            scans,
            DecisionStore(parts.database),
            settings.max_unlabelled,
        ),
        has_upstream=bool(settings.upstream_url),
        limits=settings,
        wake_worker=wake_worker,
    )


def _upstream(loaded: Loaded) -> Upstream | None:
    settings = loaded.settings
    if settings.weights == "upstream":
        return Vllm(upstream_address(settings), loaded.writer.model)
    return Upstream(upstream_address(settings)) if settings.upstream_url else None
