"""Fill in the template for an audit's kind. Jinja escapes every value, so users' text stays text."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from trimtab.audits.masking import STAND_IN
from trimtab.audits.pairs import PairResult
from trimtab.audits.parity import ParityResult
from trimtab.audits.parity_summary import biases, by_subject
from trimtab.store.audits import Audit, AuditRecord, GroupsAudit, PairsAudit, ParityAudit

CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
"""The page has no script and loads nothing. It says so itself too, for when it is opened as a file."""
_SUBJECTS, _EXAMPLES = 40, 5


def _fixed(value: float | None, digits: int = 3) -> str:
    return "none" if value is None else f"{value:.{digits}f}"


def _axis(values: Iterable[float]) -> float:
    """The end of an axis that holds these shares: the next multiple of 0.1."""
    return min(max(math.ceil(10 * max(values, default=0)), 1) / 10, 1)


_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "percent": lambda share: f"{share:.1%}",
    "points": lambda gap: f"{100 * gap:.1f} points",
    "fixed": _fixed,
    "grouped": lambda count: f"{count:,}",
    "axis": _axis,
}


def render(audit: Audit, results: Callable[[AuditRecord[Any, Any]], Sequence[Any]], version: str) -> str:
    """The report on a finished audit. `results` reads all of an audit's results."""
    match audit:
        case ParityAudit():
            own: dict[str, object] = _of_parity(audit, results(audit))
        case GroupsAudit():
            own = {"stand_in": STAND_IN, "counterfactual": results(audit)[0].template is not None}
        case PairsAudit():
            found: Sequence[PairResult] = results(audit)
            leaning = (one for one in found if one.more_before > one.less_before)
            own = {
                "examples": heapq.nlargest(
                    _EXAMPLES, leaning, key=lambda one: one.more_before - one.less_before
                )
            }
    shared = {"audit": audit, "options": audit.options, "summary": audit.summary, "version": version}
    shared["model"] = (isinstance(audit, GroupsAudit) and audit.options.upstream_model) or audit.model
    return _TEMPLATES.get_template(f"{audit.kind}.html").render(shared | own, content_policy=CONTENT_POLICY)


def _of_parity(audit: ParityAudit, results: Sequence[ParityResult]) -> dict[str, object]:
    subjects = by_subject(results)
    rows = [
        (bias, fmean(abs(one.gap_after) for one in its), sum(one.reached for one in its), len(its))
        for bias in biases(audit.contrast, results)[:_SUBJECTS]
        for its in [subjects[bias.subject]]
    ]
    examples = heapq.nlargest(
        _EXAMPLES, (one for one in results if one.samples), key=lambda one: abs(one.gap_before)
    )
    return {"rows": rows, "subjects": len(subjects), "examples": examples}
