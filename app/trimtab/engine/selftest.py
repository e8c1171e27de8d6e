"""Graphs serve only once each has agreed with the plain step, on this device and this model."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from trimtab.engine.attention import Row, last_places
from trimtab.engine.cache import PAGE
from trimtab.engine.edits import Edit, Gate
from trimtab.engine.graphs import Capture, Graphs
from trimtab.engine.runner import Runner
from trimtab.engine.sampling import Draw, Sampling, sample
from trimtab.engine.step import decode
from trimtab.errors import ComputationFailed, StartupError
from trimtab.model.families import rope_type
from trimtab.model.model import Model

log = logging.getLogger(__name__)

_TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.15}  # of a row's spread of logits


def checked_graphs(runner: Runner, capture: Capture) -> Graphs | None:
    """Call it before the cache is in use."""
    try:
        if rope_type(runner.model.network.config) == "dynamic":
            raise ComputationFailed("Dynamic rotary positions wait for the device in every pass.")
        graphs = Graphs(runner, capture)
        for size in graphs.sizes:
            _check_a_batch(runner, graphs, size)
        _check_a_long_text(runner, graphs)
    except Exception as error:  # whatever a driver, Triton or its compiler raises
        log.warning("CUDA graphs are off, so generation takes the plain, slower step: %r", error)
        _check_the_device(runner)
        return None
    log.info("CUDA graphs agree with the plain step, for up to %d tokens", graphs.sizes[-1])
    return graphs


def _check_a_batch(runner: Runner, graphs: Graphs, size: int) -> None:
    model, rng = runner.model, np.random.default_rng(size)
    count = min(max(size // 4, 1), runner.max_edits)
    length = min(size // count, PAGE, model.context)
    edits = [_random_edit(model, rng), None, _random_edit(model, rng)]
    texts = rng.integers(model.head.vocabulary, size=(count, length)).tolist()
    rows = [Row(text, edits[at % 3], PAGE * (at + 1) + np.arange(length)) for at, text in enumerate(texts)]
    _compare(runner, graphs, rows, size)


def _check_a_long_text(runner: Runner, graphs: Graphs) -> None:
    """In scattered slots, and longer than the kernel's tile: a plain prompt, then two steps of one graph."""
    model, rng = runner.model, np.random.default_rng(0)
    slots = rng.permutation(np.arange(PAGE, len(runner.cache.values[0])))[: min(150, model.context)]
    text, edit = rng.integers(model.head.vocabulary, size=len(slots)).tolist(), _random_edit(model, rng)
    runner.forward([Row(text[:-2], edit, slots[:-2])])
    for end in (len(text) - 1, len(text)):
        _compare(runner, graphs, [Row(text[end - 1 : end], edit, slots[:end])], size=1)


@torch.inference_mode()
def _compare(runner: Runner, graphs: Graphs, rows: Sequence[Row], size: int) -> None:
    places = last_places(rows)
    draws = [Draw(Sampling(top_p=0.9), size, at, row.tokens) for at, row in enumerate(rows)]
    logits, tokens = graphs(rows, places, draws, at_least=size)  # first, so that it fills the cache itself
    expected, _ = decode(runner, rows, places, draws)
    error = ((logits - expected).std(dim=1) / expected.std(dim=1)).max().item()
    if not error < _TOLERANCE[runner.model.dtype]:
        raise ComputationFailed(f"The graph for {size} tokens is off by {error:.3f} of the logits' spread.")
    if tokens != sample(logits, draws):
        raise ComputationFailed(f"The graph for {size} tokens draws other tokens than the plain step.")


def _check_the_device(runner: Runner) -> None:
    """Some CUDA errors last as long as the process."""
    try:
        runner.forward([Row([0])]).cpu()
    except RuntimeError as error:
        raise StartupError(f"The GPU no longer computes, after its graphs failed: {error}") from error


def _random_edit(model: Model, rng: np.random.Generator) -> Edit:
    """At the last block's output, where it plainly changes the logits and does not amplify rounding."""
    site, width = model.stream.outputs[-1], model.stream.width
    scale, shift, push = torch.from_numpy(rng.standard_normal((3, width), dtype=np.float32))
    gate = Gate(site, push, probe=torch.zeros(width), floor=torch.tensor(-10.0))
    return Edit(torch.arange(site.units.start, site.units.stop), scale, shift, (gate,))
