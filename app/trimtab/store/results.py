"""Write what a job has made, in a transaction that has checked the job's claim.

What is large is encoded before that transaction, which other writers wait for.
"""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from trimtab.experts.detection.quality import DEFAULT_THRESHOLD
from trimtab.experts.learning import Learned
from trimtab.experts.ranking import Expert
from trimtab.experts.sentences import Sentence
from trimtab.parity.audit import Result
from trimtab.parity.summary import AuditSummary
from trimtab.store.encoding import CALIBRATION, RESULT, SUMMARY, THRESHOLDS
from trimtab.store.tables import arrays, audit_results, audits, experts, sentences, versions
from trimtab.store.versions import add_sentences, make_active, make_active_if_first


def write_ranking(
    connection: sa.Connection,
    version_id: int,
    ranking: Sequence[Expert],
    written: Sequence[Sentence],
    unasked: bool,
) -> None:
    if written:
        add_sentences(connection, version_id, written)
    connection.execute(sa.insert(experts), [{"version_id": version_id, **vars(expert)} for expert in ranking])
    summary = sa.update(versions).filter_by(id=version_id)
    connection.execute(summary.values(max_k=len(ranking), best_ap=ranking[0].ap))
    if unasked:  # it finishes after later uploads, and must not take the name back from one of them
        connection.execute(summary.values(activate_when_ready=False))
        make_active_if_first(connection, version_id)


def write_learned(
    connection: sa.Connection, version_id: int, learned: Learned, blobs: Mapping[str, object]
) -> None:
    connection.execute(sa.insert(arrays).values(version_id=version_id, **blobs))
    _write_scores(connection, version_id, learned.held_out)
    summary = sa.update(versions).filter_by(id=version_id)
    summary = summary.values(
        held_out_auroc=learned.held_out_auroc,
        threshold=sa.func.coalesce(versions.c.threshold, DEFAULT_THRESHOLD),
        thresholds=THRESHOLDS.dump_python(learned.thresholds),
        calibration=CALIBRATION.dump_python(learned.calibration),
        doubts=learned.doubts,
    )
    asked = connection.execute(summary.returning(*versions.c["activate_when_ready", "ticket"])).one()
    if asked.activate_when_ready:
        make_active(connection, version_id, asked.ticket)


def encode_results(results: Sequence[Result]) -> list[object]:
    return [RESULT.dump_python(one) for one in results]


def write_audit(
    connection: sa.Connection, audit_id: str, encoded: Sequence[object], summary: AuditSummary
) -> None:
    rows = [{"audit_id": audit_id, "position": at, "result": one} for at, one in enumerate(encoded)]
    connection.execute(sa.insert(audit_results), rows)
    connection.execute(sa.update(audits).filter_by(id=audit_id).values(summary=SUMMARY.dump_python(summary)))


def _write_scores(connection: sa.Connection, version_id: int, scores: Mapping[str, float]) -> None:
    if scores:
        used = sa.select(sentences.c.position, sentences.c.text).filter_by(version_id=version_id, used=True)
        rows = [{"at": at, "held_out_score": scores[text]} for at, text in connection.execute(used)]
        one = sa.update(sentences).filter_by(version_id=version_id, position=sa.bindparam("at"))
        connection.execute(one, rows)
