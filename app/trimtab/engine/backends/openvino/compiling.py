"""Export a runner's step unless its graph is on the disk, compile it, and check it."""

import hashlib
import json
import logging
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import numpy as np
import torch
from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Row
from trimtab.engine.sampling import Draw, Sampling
from trimtab.engine.step.attention import PAGE
from trimtab.engine.step.runner import Execute, Runner, Steps
from trimtab.errors import ComputationFailed

log = logging.getLogger(__name__)

_GRAPH = "step.xml"
_EXPORT = "trimtab.engine.backends.openvino.export"
_TOLERANCE = {"float32": 0.01, "bfloat16": 0.15, "int8": 0.15}  # of a row's spread of logits


class Compilation:
    """The graph is kept under `cache`, by a hash of all that it depends on.

    Any weights of one shape share it.
    """

    def __init__(self, runner: Runner, cache: Path, guesses: bool) -> None:
        self._runner, self._guesses = runner, guesses
        config = json.loads(runner.weights.network.config.to_json_string(use_diff=False)) | {
            "_name_or_path": ""
        }
        self._order = [config, str(runner.dtype).removeprefix("torch."), runner.max_edits + 1]
        digest = hashlib.sha256(
            json.dumps([self._order, *map(version, ("openvino", "torch", "transformers"))]).encode()
        )
        for source in sorted(
            [*Path(__file__).parent.glob("*.py"), *Path(__file__).parents[2].glob("step/*.py")]
        ):
            digest.update(source.read_bytes())
        self._folder = cache / f"step-{digest.hexdigest()[:32]}"

    @property
    def is_exported(self) -> bool:
        return self._folder.exists()

    def compile(self, stopping: Event) -> Steps:
        """It uses nothing of the runner but its tensors' addresses, so any thread may call it."""
        from trimtab.engine.backends.openvino.step import CompiledStep

        if not self.is_exported:
            self._export(stopping)
        try:
            step = CompiledStep(self._folder / _GRAPH, self._runner)
        except RuntimeError:
            shutil.rmtree(self._folder, ignore_errors=True)  # it may be damaged
            raise
        guess = CompiledStep(self._folder / _GRAPH, self._runner, rounded=True) if self._guesses else None
        return Steps("openvino", step, guess, logits=step.logits)

    def _export(self, stopping: Event) -> None:
        log.info("Exporting the model's step for OpenVINO, once. Until that is done, torch runs it.")
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self._folder.parent) as temporary:
            (whole := Path(temporary, "whole")).mkdir()
            command = [sys.executable, "-P", "-m", _EXPORT, json.dumps([*self._order, str(whole / _GRAPH)])]
            with (
                Path(temporary, "log").open("w+") as output,
                subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process,
            ):
                while process.poll() is None:
                    if stopping.wait(0.05):
                        process.kill()
                if process.returncode:
                    output.seek(0)
                    raise ComputationFailed(f"The export failed: {output.read()[-500:]}")
            with suppress(OSError):  # another process was first
                whole.rename(self._folder)


def check(runner: Runner, execute: Execute) -> None:
    """Raise unless a step agrees with torch's, and writes keys that torch's can read.

    It uses only the padding's page, so requests may be running. A far position sees that page many times
    over.
    """
    model, rng = runner.model, np.random.default_rng(0)
    text, site = (
        rng.integers(model.vocabulary, size=min(PAGE, model.context)).tolist(),
        model.stream.outputs[-1],
    )
    scale, shift = torch.from_numpy(rng.standard_normal((2, model.stream.width), dtype=np.float32))
    edit = Edit(torch.arange(site.units.start, site.units.stop), scale, shift)

    def logits(step: Execute, tokens: list[int], length: int) -> Tensor:
        row = Row(tokens, edit, np.arange(length) % PAGE)
        return step([row], [len(tokens) - 1], [Draw(Sampling(), 0, 0, tokens)])[0][0].clone()

    whole, far = runner.logits(runner.hidden_states([Row(text, edit)])[-2:]), min(model.context, 1024) - 1
    for found, expected in (
        (logits(execute, text[:-1], len(text) - 1), whole[0]),
        (logits(runner.execute, text[-1:], len(text)), whole[1]),
        (logits(execute, text[:1], far), logits(runner.execute, text[:1], far)),
    ):
        if (
            not (error := ((found - expected).std() / expected.std()).item())
            < _TOLERANCE[runner.weights.device.precision]
        ):
            raise ComputationFailed(f"Its logits are off by {error:.3f} of their spread.")
