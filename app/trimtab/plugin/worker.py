"""Attach a `Steerer` to one of vLLM's workers, with either of its two model runners."""

import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from trimtab.errors import StartupError
from trimtab.model.checkpoint import read_shape
from trimtab.model.info import Shape
from trimtab.plugin.layout import local_units
from trimtab.plugin.steerer import Capacity, Steerer
from trimtab.plugin.wire import ARGUMENT

shape_at = cache(read_shape)


def source_of(model_config: Any) -> tuple[str, str | None]:
    """The name and revision of the checkpoint that vLLM loads."""
    return model_config.model, None if Path(model_config.model).is_dir() else model_config.revision


def edit_of(params: Any) -> Any:
    """What a request's sampling parameters have for an edit, or None."""
    return ((params and params.extra_args) or {}).get(ARGUMENT)


def attach(worker: Any, rank: int, ranks: int) -> None:
    """Call it once the worker has loaded its model, and before vLLM measures the free memory or compiles."""
    config, runner = worker.vllm_config, worker.model_runner
    shape, limits = shape_at(*source_of(config.model_config)), config.scheduler_config
    if refused := list(_unsupported(config, shape)):
        raise StartupError(f"Trimtab's plug-in cannot steer with {' or '.join(refused)}.")
    network, capacity = runner.get_model(), Capacity(limits.max_num_seqs, limits.max_num_batched_tokens)
    columns = local_units(shape, network, rank, ranks)
    dtype, eager = config.model_config.dtype, config.model_config.enforce_eager
    steerer = Steerer(shape, network, columns, capacity, runner.device, dtype, eager)
    # vLLM's cache of compiled code knows nothing of the hooks, but its key includes this.
    hooks = hashlib.sha256(Path(__file__).with_name("steerer.py").read_bytes()).hexdigest()
    config.additional_config[ARGUMENT] = [hooks, capacity.requests, capacity.tokens]
    _follow_steps(worker, runner, steerer)
    if runner.device.type == "cpu" and hasattr(runner, "_bookkeeping_sync"):
        _spare_generators(runner)


def _unsupported(config: Any, shape: Shape) -> Iterator[str]:
    """Each thing under which tokens leave their order in a step, or keys come from elsewhere."""
    parallel = config.parallel_config
    used = {
        "a model that is not a decoder": not shape.is_causal,
        "--load-format dummy": config.load_config.load_format == "dummy",
        "speculative decoding": config.speculative_config,
        "a KV connector": config.kv_transfer_config,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": parallel.prefill_context_parallel_size > 1,
        "micro-batches": parallel.use_ubatching,
    }
    return (name for name, is_used in used.items() if is_used)


def _follow_steps(worker: Any, runner: Any, steerer: Steerer) -> None:
    """Tell the steerer of each step's requests, and of their order once the runner has chosen it."""
    execute, second = worker.execute_model, hasattr(runner, "prepare_inputs")
    method = "prepare_inputs" if second else "_prepare_inputs"
    prepare = getattr(runner, method)

    def execute_model(scheduled: Any) -> Any:
        begun = {one.req_id: edit_of(one.sampling_params) for one in scheduled.scheduled_new_reqs}
        steerer.update(scheduled.finished_req_ids, begun)
        return execute(scheduled)

    def prepare_inputs(scheduled: Any, *args: Any, **kwargs: Any) -> Any:
        prepared = prepare(scheduled, *args, **kwargs)
        requests = (prepared if second else runner.input_batch).req_ids
        steerer.bind(requests, [scheduled.num_scheduled_tokens[request] for request in requests])
        return prepared

    worker.execute_model = execute_model
    setattr(runner, method, prepare_inputs)


def _spare_generators(runner: Any) -> None:
    """Keep a seeded request whose prompt takes several steps from stopping vLLM 0.32 on a CPU.

    vLLM would wind its generator back after each such step, which only a GPU's generator can do.
    """
    keep_books = runner._bookkeeping_sync

    def without_generators(*args: Any, **kwargs: Any) -> Any:
        batch = runner.input_batch
        generators, batch.generators = batch.generators, {}
        try:
            return keep_books(*args, **kwargs)
        finally:
            batch.generators = generators

    runner._bookkeeping_sync = without_generators
