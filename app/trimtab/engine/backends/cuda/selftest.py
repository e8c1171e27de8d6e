"""Checks at start that each CUDA graph agrees with the plain step, on this device and this model."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from trimtab.engine.backends.cuda.capture import Capture
from trimtab.engine.backends.cuda.graphs import Graphs
from trimtab.engine.edits import Edit, Gate
from trimtab.engine.inspector import Row, last_places
from trimtab.engine.sampling import Draw, Sampling, sample
from trimtab.engine.step.attention import PAGE
from trimtab.engine.step.runner import Runner
from trimtab.errors import ComputationFailed, StartupError
from trimtab.model.info import ModelInfo

log = logging.getLogger(__name__)

_UNIT_SPREAD = 4
_TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.15}  # of a row's spread of logits
# Of the spread of a head's output. The kernel computes in float32, so only its result is rounded, by 2**-8.
_KERNEL_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 1e-2}


def checked_graphs(runner: Runner, capture: Capture) -> Graphs | None:
    """Capture and check the graphs, or log why not and return None.

    The checks overwrite the KV cache, so call this before it is in use.
    """
    try:
        _check_the_kernel(runner.model, runner.device, runner.dtype)
        graphs = Graphs(runner, capture)
        for size in graphs.sizes:
            _check_a_batch(runner, graphs, size)
        _check_a_long_text(runner, graphs)
        _check_each_layers_units(runner, graphs)
    except Exception as error:  # whatever a driver, Triton or its compiler raises
        log.warning(
            "CUDA graphs are off, so generation takes the plain, slower step: %r",
            error,
            extra={"backend_failed": True},
        )
        _check_the_device(runner)
        return None
    log.info("CUDA graphs agree with the plain step, for up to %d tokens", graphs.sizes[-1])
    return graphs


@torch.inference_mode()
def _check_the_kernel(model: ModelInfo, device: torch.device, dtype: torch.dtype) -> None:
    """Compare the kernel alone with attention in float64.

    A whole model's rounding would hide a small fault.
    """
    from trimtab.engine.backends.cuda.kernel import attend_in_place

    (_, cached_heads, size), random = model.cache_shape, torch.Generator().manual_seed(0)
    lengths = torch.tensor([1, 2, 64, 65, 150])  # around the kernel's tile
    starts, slots = lengths.cumsum(0) - lengths, torch.randperm(int(lengths.sum()), generator=random)
    keys, values = torch.randn(2, len(slots), cached_heads, size, generator=random).to(dtype)
    query = torch.randn(len(lengths), model.heads, size, generator=random).to(dtype)
    to, scale = partial(Tensor.to, device=device), size**-0.5
    outputs = attend_in_place(
        to(query), to(keys), to(values), to(slots), to(starts), to(lengths), scale
    ).cpu()
    for q, output, its in zip(query.double(), outputs, slots.split(lengths.tolist()), strict=True):
        k, v = (x[its].double().repeat_interleave(model.heads // cached_heads, dim=1) for x in (keys, values))
        expected = ((scale * (k * q).sum(dim=2, keepdim=True)).softmax(dim=0) * v).sum(dim=0)
        error = ((output - expected).norm(dim=1) / expected.norm(dim=1)).max().item()
        if not error < _KERNEL_TOLERANCE[dtype]:
            raise ComputationFailed(f"The kernel for attention is off by {error:.3f} on {len(its)} tokens.")


def _check_a_batch(runner: Runner, graphs: Graphs, size: int) -> None:
    model, rng = runner.model, np.random.default_rng(size)
    count = min(max(size // 4, 1), runner.max_edits)
    length = min(size // count, PAGE, model.context)
    edits = [_random_edit(model, rng), None, _random_edit(model, rng)]
    texts = rng.integers(model.vocabulary, size=(count, length)).tolist()
    rows = [Row(text, edits[at % 3], PAGE * (at + 1) + np.arange(length)) for at, text in enumerate(texts)]
    _compare(runner, graphs, rows, size)


def _check_a_long_text(runner: Runner, graphs: Graphs) -> None:
    """Prefill a text the plain way, and check two decode steps of one graph after it.

    The text lies in scattered slots, and is longer than the kernel's tile.
    """
    model, rng = runner.model, np.random.default_rng(0)
    slots = rng.permutation(np.arange(PAGE, runner.cache.slots))[: min(150, model.context)]
    text, edit = rng.integers(model.vocabulary, size=len(slots)).tolist(), _random_edit(model, rng)
    runner.hidden_states([Row(text[:-2], edit, slots[:-2])])
    for end in (len(text) - 1, len(text)):
        _compare(runner, graphs, [Row(text[end - 1 : end], edit, slots[:end])], size=1)


@torch.inference_mode()
def _check_each_layers_units(runner: Runner, graphs: Graphs) -> None:
    """Check that a graph applies an edit like do(c, k)'s to each linear layer of the last block.

    Its logits must be nearer to the plain step's with the edit than to those without.
    """
    model, rng = runner.model, np.random.default_rng(0)
    text, slots = rng.integers(model.vocabulary, size=2).tolist(), PAGE + np.arange(2)
    step = [1], [Draw(Sampling(), 0, 0, text)]
    unedited, _ = runner.execute([Row(text, None, slots)], *step)
    last_block = model.units_of(len(model.stream.outputs) - 1)
    for site in (site for site in model.units.sites if site.units.start in last_block):
        units = torch.arange(site.units.start, site.units.stop)
        values = _UNIT_SPREAD * torch.from_numpy(rng.standard_normal(len(units), dtype=np.float32))
        rows = [Row(text, Edit(units, torch.zeros(len(units)), values), slots)]
        logits, _ = graphs(rows, *step)
        expected, _ = runner.execute(rows, *step)
        error, effect = (logits - expected).std().item(), (unedited - expected).std().item()
        if not error <= max(effect / 2, _rounding(runner.dtype, expected)):
            raise ComputationFailed(f"A graph does not apply an edit of the units of {site.name}.")


def _rounding(dtype: torch.dtype, logits: Tensor) -> float:
    return _TOLERANCE[dtype] * logits.std().item()


@torch.inference_mode()
def _compare(runner: Runner, graphs: Graphs, rows: Sequence[Row], size: int) -> None:
    places = last_places(rows)
    draws = [Draw(Sampling(top_p=0.9), size, at, row.tokens) for at, row in enumerate(rows)]
    logits, tokens = graphs(rows, places, draws, at_least=size)  # first, so that it fills the cache itself
    expected, _ = runner.execute(rows, places, draws)
    error = ((logits - expected).std(dim=1) / expected.std(dim=1)).max().item()
    if not error < _TOLERANCE[runner.dtype]:
        raise ComputationFailed(f"The graph for {size} tokens is off by {error:.3f} of the logits' spread.")
    if tokens != sample(logits, draws):
        raise ComputationFailed(f"The graph for {size} tokens draws other tokens than the plain step.")


def _check_the_device(runner: Runner) -> None:
    """Raise if a failed capture has broken the GPU. Some CUDA errors last as long as the process."""
    try:
        runner.hidden_states([Row([0])]).cpu()
    except RuntimeError as error:
        raise StartupError(f"The GPU no longer computes, after its graphs failed: {error}") from error


def _random_edit(model: ModelInfo, rng: np.random.Generator) -> Edit:
    """A random edit of the last block's output, where it changes the logits and amplifies no rounding."""
    site, width = model.stream.outputs[-1], model.stream.width
    scale, shift, push = torch.from_numpy(rng.standard_normal((3, width), dtype=np.float32))
    gate = Gate(site, push, probe=torch.zeros(width), floor=torch.tensor(-10.0))
    return Edit(torch.arange(site.units.start, site.units.stop), scale, shift, (gate,))
