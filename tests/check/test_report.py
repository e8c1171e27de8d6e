"""`trimtab check` passes on an engine that is right, and fails on one that is not."""

import logging
from dataclasses import replace

import pytest
import torch

from tests.tiny import save_model, save_t5
from trimtab.check.report import report
from trimtab.engine.backends.cpu import Cpu
from trimtab.engine.backends.openvino.compiling import Compilation
from trimtab.engine.serving import engine
from trimtab.settings import Settings


def checked(folder, **settings):
    lines = []
    passed = report(Settings(model=folder, dtype="float32", **settings), lines.append)
    assert lines[-1].split() == ["Result", "passed" if passed else "FAILED"]
    return passed, "\n".join(lines)


@pytest.mark.parametrize(
    ("family", "settings"),
    [("gpt2", {}), ("llama", {"weights": "disk"}), ("bert", {"max_batch": 2}), ("t5", {})],
)
def test_every_kind_of_model_passes(tmp_path, caplog, family, settings):
    caplog.set_level(logging.INFO)
    passed, text = checked(save_t5(tmp_path) if family == "t5" else save_model(tmp_path, family), **settings)
    assert passed, text
    assert (text.count("  ok"), "ms at a batch of 8" in text) == (8, family != "bert")
    assert torch.__version__.partition("+")[0] in text
    assert "Planning for" in text


def change_rows(monkeypatch, change):
    """Give each step's rows other edits, however the device runs it."""
    step = engine.step

    def changed(runner, steps, batch):
        def execute(rows, *rest):
            edits = change([row.edit for row in rows])
            return steps.execute([row._replace(edit=e) for row, e in zip(rows, edits, strict=True)], *rest)

        return step(runner, replace(steps, execute=execute), batch)

    monkeypatch.setattr(engine, "step", changed)


def test_an_edit_that_is_left_out_is_a_mismatch(tiny_gpt2, monkeypatch):
    change_rows(monkeypatch, lambda edits: [edit and replace(edit, gates=()) for edit in edits])
    passed, text = checked(tiny_gpt2)
    wrong = [line[:22].strip() for line in text.splitlines() if "MISMATCH" in line]
    assert (passed, wrong) == (False, ["projection", "three at once"])


def test_edits_that_are_mixed_up_are_a_mismatch(tiny_gpt2, monkeypatch):
    change_rows(monkeypatch, reversed)
    assert not checked(tiny_gpt2, device="cpu")[0]


def test_a_backend_that_fails_fails_the_report_with_the_cause(tiny_gpt2, monkeypatch):
    def broken(*_):
        raise RuntimeError("no graph")

    monkeypatch.setattr(Cpu, "compiles", lambda *_: True)
    monkeypatch.setattr(Compilation, "compile", broken)
    passed, text = checked(tiny_gpt2, device="cpu")
    assert (passed, "torch, since a faster one FAILED" in text, "no graph" in text) == (False, True, True)
