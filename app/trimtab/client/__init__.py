"""A typed client for a Trimtab server. It loads none of the server's libraries."""

from trimtab.client.answers import (
    Audit,
    AuditResult,
    Caller,
    Choice,
    Completion,
    Concept,
    Detected,
    DryRun,
    Event,
    Expert,
    Info,
    Policy,
    Probabilities,
    Question,
    Sentence,
    Span,
)
from trimtab.client.audits import GroupResult, GroupsAudit, PairResult, PairsAudit
from trimtab.client.client import Client
from trimtab.client.errors import ClientError, JobFailed, Refused, Unreachable
from trimtab.client.moderation import Decision, Scan, ScanPreview
from trimtab.client.options import Contrast, Guard, Intervention

__all__ = [
    "Audit",
    "AuditResult",
    "Caller",
    "Choice",
    "Client",
    "ClientError",
    "Completion",
    "Concept",
    "Contrast",
    "Decision",
    "Detected",
    "DryRun",
    "Event",
    "Expert",
    "GroupResult",
    "GroupsAudit",
    "Guard",
    "Info",
    "Intervention",
    "JobFailed",
    "PairResult",
    "PairsAudit",
    "Policy",
    "Probabilities",
    "Question",
    "Refused",
    "Scan",
    "ScanPreview",
    "Sentence",
    "Span",
    "Unreachable",
]
