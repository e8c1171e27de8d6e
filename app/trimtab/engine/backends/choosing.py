"""Choose what runs a decoder's steps. torch runs them until a faster backend has passed its check."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Event

import torch

from trimtab.engine.backends.cpu import Cpu
from trimtab.engine.backends.cuda.device import Cuda
from trimtab.engine.backends.openvino.compiling import Compilation, check
from trimtab.engine.step.runner import Runner, Steps
from trimtab.model.families import rope_type

log = logging.getLogger(__name__)


class Backend:
    """The best `steps` so far. Only the engine's thread may `update` them, since a check uses the runner."""

    def __init__(self, runner: Runner, writes: bool, on_compiled: Callable[[], None]) -> None:
        self.steps = Steps("torch", runner.execute)
        self._runner = runner
        self._stopping = Event()
        self._compiled: Future[Steps] | None = None
        weights, device = runner.weights, runner.weights.device
        if not (writes and runner.model.is_causal) or weights.on_disk:
            return
        if rope_type(weights.network.config) == "dynamic":
            log.warning("torch runs each step, since dynamic rotary positions read their values in Python.")
        elif isinstance(device, Cuda):
            self.steps = device.graphed(runner) or self.steps
        elif isinstance(device, Cpu) and device.cache and device.compiles(runner.model):
            compilation = Compilation(runner, device.cache, device.guesses(runner.model))
            is_quick, thread = compilation.is_exported, ThreadPoolExecutor(1, "compile")
            self._compiled = thread.submit(compilation.compile, self._stopping)
            self._compiled.add_done_callback(lambda _: on_compiled())
            thread.shutdown(wait=is_quick)
            self.update()

    @property
    def is_final(self) -> bool:
        return not self._compiled

    @property
    def has_news(self) -> bool:
        return bool(self._compiled and self._compiled.done())

    def update(self) -> None:
        if not (self._compiled and self._compiled.done()):
            return
        try:
            with torch.inference_mode():
                check(self._runner, (steps := self._compiled.result()).execute)
            self.steps, self._runner.pool.faster = steps, steps.logits or self._runner.pool.faster
            log.info("OpenVINO's step agrees with torch's, and takes over")
        except Exception as error:  # whatever the exporter or the library raises
            log.warning(
                "OpenVINO is off, so torch runs each step, more slowly: %r",
                error,
                extra={"backend_failed": True},
            )
        self._compiled = None

    def close(self) -> None:
        self._stopping.set()
        wait(filter(None, [self._compiled]))
