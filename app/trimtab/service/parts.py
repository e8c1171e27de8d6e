"""The parts that a server and a worker process both need, and the threads that run jobs with them."""

import asyncio
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import cast

from trimtab.concepts.learning import Learner
from trimtab.concepts.prefitted import Prefitted
from trimtab.detection.kinds.learned.kind import Learned
from trimtab.detection.kinds.protocol import Tools
from trimtab.detection.kinds.registry import KINDS, Kinds
from trimtab.detection.screen import shipped_screen
from trimtab.detection.text.segments import Segmenter
from trimtab.jobs.audit import AuditJob
from trimtab.jobs.concept import ConceptJob
from trimtab.jobs.detector import DetectorJob
from trimtab.jobs.piles import Rounds
from trimtab.jobs.scan import ScanJob
from trimtab.jobs.worker import JobKind, Worker
from trimtab.memory import release_memory
from trimtab.service.library import Library
from trimtab.service.loading import Loaded, OpenModel, open_models, upstream_address
from trimtab.service.scorers import Scorers
from trimtab.settings import Settings
from trimtab.steering.calibration import Calibrator
from trimtab.store.audits import AuditStore
from trimtab.store.carrying import adopt
from trimtab.store.catalogue import Catalogue
from trimtab.store.database import Database, open_database
from trimtab.store.jobs import JobStore
from trimtab.store.piles import PileStore
from trimtab.store.pool import PoolStore
from trimtab.store.redis import Redis
from trimtab.store.scans import ScanStore
from trimtab.store.stages import LARGE_JOB, PILE_JOB, TUNING_JOB
from trimtab.store.tensor_store import TensorStore


@dataclass(frozen=True)
class Parts:
    """The parts that a server and a worker both need."""

    loaded: Loaded
    database: Database
    redis: Redis | None
    kinds: Kinds
    scorers: Scorers
    prefitted: Prefitted
    catalogue: Catalogue
    tensors: TensorStore
    audits: AuditStore
    scans: ScanStore
    piles: PileStore
    jobs: JobStore

    @property
    def learned(self) -> Learned:
        """The kind that reads sentences, which steering and examples need too."""
        return cast(Learned, self.kinds["learned"])

    @property
    def sentence_tokens(self) -> int:
        """How many tokens of an uploaded sentence the served model reads."""
        model = self.loaded.inspector.model
        room = model.context - len(model.tokenizer.prefix) - len(model.tokenizer.suffix)
        return min(self.loaded.settings.max_sentence_tokens, room)


def open_parts(settings: Settings, open_model: OpenModel, stack: ExitStack) -> Parts:
    """Open the database and Redis before the models, so that a wrong address is reported at once."""
    database = stack.enter_context(closing(open_database(settings.database_url, settings.data_dir)))
    redis = stack.enter_context(closing(Redis(settings.redis_url))) if settings.redis_url else None
    loaded = stack.enter_context(open_models(settings, open_model))
    adopt(database, models := loaded.models)
    tools = Tools(
        loaded.reader,
        Segmenter(loaded.reader.info),
        loaded.classifiers,
        loaded.tuner,
        settings.detector_sentences,
        cache(partial(shipped_screen, loaded.reader)) if settings.screen else lambda _: None,
    )
    kinds = {name: kind(tools) for name, kind in KINDS.items()}
    catalogue, tensors = Catalogue(database, models), TensorStore(database)
    library = Library(catalogue, tensors, kinds, models, settings.max_cached_bytes)
    return Parts(
        loaded=loaded,
        database=database,
        redis=redis,
        kinds=kinds,
        prefitted=Prefitted(tools),
        scorers=Scorers(tools.reader, tools.segmenter, kinds, library, loaded.settings),
        catalogue=catalogue,
        tensors=tensors,
        scans=ScanStore(database, models),
        piles=PileStore(database, models.reader_fingerprint),
        audits=AuditStore(database, models),
        jobs=JobStore(database, models.fingerprints, settings.lease_seconds),
    )


def start_workers(parts: Parts, stack: ExitStack) -> Worker:
    """Start workers for detectors, large uploads, piles, tuning, scans and all other jobs.

    Return the first, which wakes the rest.
    """
    asyncio.run(parts.learned.prepare())
    release_memory()
    detector = DetectorJob(
        parts.kinds,
        parts.catalogue,
        parts.tensors,
        parts.scorers.for_job,
        parts.scorers.for_trial,
        parts.prefitted,
        Rounds(parts.piles, parts.learned.gatherer),
        upstream_address(settings) if (settings := parts.loaded.settings).upstream_url else None,
    )
    first = Worker(parts.jobs, [detector])
    for kind in (LARGE_JOB, PILE_JOB, TUNING_JOB):
        stack.enter_context(Worker(parts.jobs, [replace(detector, kind=kind)], ahead=first))
    scan = ScanJob(parts.scans, parts.scorers.for_job, parts.catalogue)
    stack.enter_context(Worker(parts.jobs, [scan], ahead=first))
    if detector.upstream:
        stack.enter_context(
            Worker(parts.jobs, [replace(_audit_job(parts), upstream=detector.upstream)], ahead=first)
        )
    if parts.loaded.has_model:
        stack.enter_context(Worker(parts.jobs, _slower_jobs(parts), ahead=first))
    return stack.enter_context(first)


def _slower_jobs(parts: Parts) -> list[JobKind]:
    """The kinds of job that run on the served model. A new kind is added to the list here."""
    settings, inspector, writer = parts.loaded.settings, parts.loaded.inspector, parts.loaded.writer
    learner = Learner(
        inspector,
        writer,
        parts.learned.lexicon,
        Calibrator(inspector, writer, settings.calibration_samples),
        PoolStore(parts.database, inspector.model.fingerprint),
        max_tokens=parts.sentence_tokens,
        sample_size=settings.sample_size,
        stored_experts=settings.stored_experts,
    )
    return [ConceptJob(learner, parts.catalogue, parts.scorers.for_job), _audit_job(parts)]


def _audit_job(parts: Parts) -> AuditJob:
    loaded, scorer = parts.loaded, parts.scorers.for_job
    rewinds = loaded.settings.max_rewinds
    return AuditJob(
        parts.audits, loaded.inspector, loaded.writer, scorer, rewinds, parts.catalogue, parts.tensors
    )
