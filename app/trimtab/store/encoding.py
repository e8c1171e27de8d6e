"""What jobs read and make, as the database holds it: tensors as safetensors, and the rest as JSON."""

from typing import TypeVar

import safetensors.torch
import torch
from pydantic import TypeAdapter

from trimtab.experts.detection.detector import Detectors
from trimtab.experts.detection.quality import OperatingPoint
from trimtab.experts.interventions import Explicit
from trimtab.experts.levels import Calibration
from trimtab.experts.statistics import Statistics
from trimtab.parity.audit import Prompt, Result, Terms
from trimtab.parity.contrast import Contrast
from trimtab.parity.summary import AuditSummary
from trimtab.store.records import Policy

Arrays = TypeVar("Arrays", Detectors, Statistics)

THRESHOLDS = TypeAdapter(list[OperatingPoint])
CALIBRATION: TypeAdapter[Calibration | None] = TypeAdapter(Calibration | None)
CONTRAST = TypeAdapter(Contrast)
INTERVENTIONS = TypeAdapter(list[Explicit])
POLICY = TypeAdapter(Policy)
TERMS = TypeAdapter(Terms)
PROMPTS = TypeAdapter(list[Prompt])
RESULT = TypeAdapter(Result)
SUMMARY: TypeAdapter[AuditSummary | None] = TypeAdapter(AuditSummary | None)


def to_bytes(arrays: Arrays) -> bytes:
    # Copies, because safetensors refuses views.
    copies = {name: t.clone(memory_format=torch.contiguous_format) for name, t in vars(arrays).items()}
    return safetensors.torch.save(copies)


def from_bytes(kind: type[Arrays], data: bytes) -> Arrays:
    return kind(**safetensors.torch.load(data))
