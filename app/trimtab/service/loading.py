"""Load a process's models as its settings ask: the served model, if any, and the reader."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from trimtab.detection.classifiers import Classifiers
from trimtab.engine.inspector import Inspector
from trimtab.engine.loading import (
    choose_device,
    encoders_device,
    load_classifier,
    load_encoder,
    load_within_memory,
    tuner_of,
)
from trimtab.engine.reader import Reader, Tuner
from trimtab.engine.serving.absent import NoModel
from trimtab.engine.serving.engine import Engine
from trimtab.engine.serving.reader_thread import ReaderThread
from trimtab.engine.serving.remote import RemoteWriter
from trimtab.engine.step.plan import Demand, Role
from trimtab.engine.writer import Writer
from trimtab.errors import StartupError
from trimtab.memory import share_one_heap
from trimtab.model.info import ModelInfo
from trimtab.settings import Settings
from trimtab.store.models import NO_MODEL, Models
from trimtab.upstream.server import Address
from trimtab.upstream.vllm import Vllm

log = logging.getLogger(__name__)

OpenModel: TypeAlias = Callable[[Settings], AbstractContextManager[tuple[Inspector, Writer, Settings]]]
"""Starts a served model. It gives its two interfaces, and the settings with the limits that it really has."""


@dataclass(frozen=True)
class Loaded:
    """A process's running models, and its settings with the limits that they really have."""

    settings: Settings
    models: Models
    inspector: Inspector
    writer: Writer
    reader: Reader
    tuner: Tuner
    classifiers: Classifiers

    @property
    def has_model(self) -> bool:
        return self.models.fingerprint != NO_MODEL

    def check_alive(self) -> None:
        """Raise `EngineStopped` if any model has failed or is shutting down."""
        self.reader.check_alive()
        self.inspector.check_alive()
        self.writer.check_alive()


@contextmanager
def open_engine(settings: Settings, role: Role = "server") -> Iterator[tuple[Inspector, Writer, Settings]]:
    """Load the model into this process and start its engine. This is the default `OpenModel`.

    If vLLM holds the weights, it does all the writing, and the engine reads them from the disk.
    """
    log.info("Loading %s", settings.model)
    remote = settings.weights == "upstream"
    limits = settings.model_dump(include=settings.model_fields_set & {"max_batch", "cache_tokens"})
    demand = Demand(
        "reader" if remote else role, settings.weights != "device", sample_size=settings.sample_size, **limits
    )
    weights, plan = load_within_memory(
        settings.model,
        settings.device,
        settings.dtype,
        settings.model_revision,
        settings.cache_dir.expanduser(),
        demand,
    )
    model, device = weights.model, weights.device
    log.info("Loaded on %s in %s, with %d units", device.place, device.precision, model.units.count)
    limits = {"max_batch": plan.max_batch, "cache_tokens": plan.cache_tokens}
    engine = Engine(weights, max_queue=settings.max_queue, batch_tokens=plan.batch_tokens, **limits)
    with engine:
        if remote:
            with _vllm_writer(settings, model) as writer:
                yield engine, writer, settings
        else:
            yield engine, engine, settings.model_copy(update=limits)


def upstream_address(settings: Settings) -> Address:
    limits = settings.upstream_timeout_seconds, settings.max_upstream_requests, settings.max_body_bytes
    return Address(str(settings.upstream_url), settings.upstream_key, *limits)


def _vllm_writer(settings: Settings, model: ModelInfo) -> RemoteWriter:
    address = upstream_address(settings)
    about = asyncio.run(Vllm(address, model).wait_until_up(address.seconds))
    log.info("%s writes, in %s", about.name, about.precision)
    return RemoteWriter(model, Vllm(address, model), about, settings.max_batch, settings.max_queue)


@contextmanager
def open_models(settings: Settings, open_model: OpenModel) -> Iterator[Loaded]:
    with ExitStack() as stack:
        inspector: Inspector
        writer: Writer
        if settings.model == NO_MODEL:
            share_one_heap()
            device = choose_device(settings.device, settings.dtype)
            inspector = writer = NoModel(str(device.place), device.precision)
            served = NO_MODEL, NO_MODEL
        else:
            inspector, writer, settings = stack.enter_context(open_model(settings))
            served = inspector.model.name, inspector.model.fingerprint
        classifiers = _open_classifiers(settings)  # first, since loading one takes more memory than it keeps
        reader = stack.enter_context(_open_reader(settings))
        models, tuner = (
            Models(*served, reader.info.name, reader.info.fingerprint),
            tuner_of(reader.encode, settings.reader_revision),
        )
        yield Loaded(settings, models, inspector, writer, reader, tuner, classifiers)


def _open_reader(settings: Settings) -> ReaderThread:
    log.info("Loading the reader %s", settings.reader)
    try:
        passes = load_encoder(settings.reader, settings.device, settings.dtype, settings.reader_revision)
    except StartupError as error:
        raise StartupError(
            f"{error} To fetch it where there is a network, run: "
            f"hf download {settings.reader}. Or set TRIMTAB_READER to a folder that holds it."
        ) from error
    return ReaderThread(passes, settings.max_queue)


def _open_classifiers(settings: Settings) -> Classifiers:
    """Load those that are sure to be needed now, so that a missing one stops the start."""
    base = None if settings.base_classifier == NO_MODEL else settings.base_classifier
    classifiers = Classifiers(
        partial(load_classifier, device=encoders_device(settings.device, settings.dtype)),
        base,
        settings.classifiers,
    )
    for name in (*settings.classifiers, *([base] if base and settings.starters else [])):
        log.info("Loading the classifier %s", name)
        try:
            classifiers.load(name)
        except StartupError as error:
            raise StartupError(
                f"{error} To fetch it where there is a network, run: hf download {name}."
            ) from error
    return classifiers
