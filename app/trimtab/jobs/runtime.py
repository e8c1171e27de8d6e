"""What a server and a worker both stand on: the database, Redis, and a running engine."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from math import prod

import torch

from trimtab.engine.cache import PAGE
from trimtab.engine.engine import Engine
from trimtab.engine.slots import pages_needed
from trimtab.experts.detection.reading import Reader
from trimtab.jobs.audit import AuditJob
from trimtab.jobs.concept import ConceptJob
from trimtab.jobs.worker import Worker
from trimtab.model.loading import load_model
from trimtab.model.model import Model
from trimtab.model.neighbours import yielding_to_neighbours
from trimtab.settings import Settings
from trimtab.store.arrays import ArrayStore
from trimtab.store.audits import AuditStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.database import Database, open_database
from trimtab.store.jobs import JobStore
from trimtab.store.pool import PoolStore
from trimtab.store.redis import Redis

log = logging.getLogger(__name__)

_GPU_BATCH = 256


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    database: Database
    redis: Redis | None
    engine: Engine
    reader: Reader
    catalogue: Catalogue
    audits: AuditStore
    jobs: JobStore

    def worker(self) -> Worker:
        pool = PoolStore(self.database, self.engine.model.fingerprint)
        concepts = ConceptJob(self.engine, self.reader, self.catalogue, pool, self.settings)
        audits = AuditJob(self.engine, self.catalogue, ArrayStore(self.database), self.audits)
        return Worker(self.jobs, concepts, audits)


def sized_for_gpu(settings: Settings, model: Model, free_bytes: int) -> Settings:
    """Limits that were not set grow with the card. Half its memory is left for passes and for workers."""
    chosen = settings.model_dump(include=settings.model_fields_set)
    max_batch = chosen.get("max_batch", _GPU_BATCH)
    token_bytes = 2 * prod(model.cache_shape) * model.dtype.itemsize
    room = free_bytes // 2 // token_bytes - PAGE * pages_needed(max_batch, 0)
    cache_tokens = max(min(room, max_batch * model.context), min(2 * model.context, 8192))
    return settings.model_copy(update={"max_batch": max_batch, "cache_tokens": cache_tokens} | chosen)


@contextmanager
def open_runtime(settings: Settings) -> Iterator[Runtime]:
    with ExitStack() as stack:
        database = stack.enter_context(closing(open_database(settings.database_url, settings.data_dir)))
        redis = stack.enter_context(closing(Redis(settings.redis_url))) if settings.redis_url else None
        log.info("Loading %s", settings.model)
        model = load_model(settings.model, settings.device, settings.dtype, settings.model_revision)
        log.info("Loaded on %s in %s, with %d units", model.device, model.precision, model.units.count)
        if model.device.type == "cuda":
            settings = sized_for_gpu(settings, model, free_bytes=torch.cuda.mem_get_info(model.device)[0])
        else:
            stack.enter_context(yielding_to_neighbours())
        engine = Engine(
            model,
            max_batch=settings.max_batch,
            max_queue=settings.max_queue,
            cache_tokens=settings.cache_tokens,
        )
        yield Runtime(
            settings,
            database,
            redis,
            stack.enter_context(engine),
            Reader(model),
            Catalogue(database, model.fingerprint),
            AuditStore(database, model.name, model.fingerprint),
            JobStore(database, model.fingerprint, settings.lease_seconds),
        )
