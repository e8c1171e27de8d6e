"""Run the checks, and print what a bug report needs. The report holds no address, key or user's text."""

import asyncio
import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from logging.handlers import BufferingHandler
from typing import TypeAlias

import torch

from trimtab.check.stock import Stock
from trimtab.check.trial import compare, learn_edits, prompts_for, seconds_per_step, wait_for_backend
from trimtab.engine.inspector import Inspector
from trimtab.engine.writer import Writer
from trimtab.errors import StartupError
from trimtab.service.loading import open_engine
from trimtab.settings import Settings
from trimtab.store.models import NO_MODEL

Say: TypeAlias = Callable[[str], object]

TOLERANCE = {"float32": 0.005, "bfloat16": 0.3, "float16": 0.3, "int8": 0.4}
"""The largest mean error of a log-probability that rounding explains."""
_TIMED_TOKENS = 32


def report(settings: Settings, say: Say) -> bool:
    """Return whether everything agreed."""
    if settings.model == NO_MODEL:
        raise StartupError("There is nothing to check, since TRIMTAB_MODEL is none.")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("trimtab", "torch", "transformers"))
    say(f"Software  {libraries}, Python {platform.python_version()}, CUDA {torch.version.cuda or 'none'}")
    say(f"Machine   {platform.platform()}, {torch.backends.cpu.get_cpu_capability()}")
    with _notes(say) as notes, open_engine(settings) as (inspector, writer, settings):
        model, status = inspector.model, writer.status
        say(f"Model     {model.name} ({model.model_type}, {model.parameters / 1e6:,.0f}M parameters)")
        say(f"Weights   {settings.weights}, fingerprint {model.fingerprint[:16]}")
        say(f"Device    {_card(status.device)} in {status.precision}")
        say(f"Limits    batch {writer.max_batch}, context {writer.context}")
        if model.can_generate and settings.weights == "device":
            asyncio.run(wait_for_backend(writer))
        broken = any(getattr(note, "backend_failed", False) for note in notes)
        say(f"Backend   {writer.status.backend}{', since a faster one FAILED' * broken}")
        passed = asyncio.run(_try(inspector, writer, settings, say)) and not broken
    say(f"Result    {'passed' if passed else 'FAILED'}")
    return passed


async def _try(inspector: Inspector, writer: Writer, settings: Settings, say: Say) -> bool:
    edits = await learn_edits(inspector)
    prompts, tolerance = prompts_for(inspector, len(edits)), TOLERANCE[writer.status.precision]
    comparisons = await compare(
        inspector, writer, Stock(settings.model, settings.model_revision), prompts, edits
    )
    say(f"Steering  mean distance from stock transformers in one mixed batch; the limit is {tolerance}")
    for one in comparisons:
        outcome = "ok" if one.passes(tolerance) else "MISMATCH"
        say(f"  {one.name:20}{one.error:9.5f} under its own edit,{one.others:9.5f} under another  {outcome}")
    if inspector.model.can_generate:
        tokens = 2 if settings.weights == "disk" else _TIMED_TOKENS
        for batch in ([edits["norms"]], list(edits.values())):
            seconds = await seconds_per_step(writer, prompts[0][-2:], batch, tokens)
            say(f"Step      {1000 * seconds:.1f} ms at a batch of {len(batch)}")
    return all(one.passes(tolerance) for one in comparisons)


def _card(device: str) -> str:
    if not device.startswith("cuda"):
        return device
    card = torch.cuda.get_device_properties(device)
    return f"{device} ({card.name}, sm_{card.major}{card.minor}, {card.total_memory / 1e9:.1f} GB)"


@contextmanager
def _notes(say: Say) -> Iterator[list[logging.LogRecord]]:
    """Put what the engine logs, such as its memory plan or why it avoids a fast path, into the report."""

    class Notes(BufferingHandler):
        def emit(self, record: logging.LogRecord) -> None:
            self.buffer.append(record)
            say(f"Note      {record.getMessage()}")

    logger, handler = logging.getLogger("trimtab.engine"), Notes(0)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
