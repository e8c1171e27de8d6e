"""What jobs read and make, as the JSON that the database holds."""

from pydantic import TypeAdapter

from trimtab.experts.detection.quality import OperatingPoint
from trimtab.experts.interventions import Explicit
from trimtab.experts.levels import Calibration
from trimtab.parity.audit import Prompt, Result, Terms
from trimtab.parity.contrast import Contrast
from trimtab.parity.summary import AuditSummary
from trimtab.store.records import Policy

THRESHOLDS = TypeAdapter(list[OperatingPoint])
CALIBRATION: TypeAdapter[Calibration | None] = TypeAdapter(Calibration | None)
CONTRAST = TypeAdapter(Contrast)
INTERVENTIONS = TypeAdapter(list[Explicit])
POLICY = TypeAdapter(Policy)
TERMS = TypeAdapter(Terms)
PROMPTS = TypeAdapter(list[Prompt])
RESULT = TypeAdapter(Result)
SUMMARY: TypeAdapter[AuditSummary | None] = TypeAdapter(AuditSummary | None)
