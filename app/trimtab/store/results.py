"""Write what a concept's job has learned, in a transaction that has checked the job's claim.

A version that shared its job with others may have been deleted meanwhile, and is then skipped.
"""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from trimtab.concepts.learning import Learned
from trimtab.concepts.sentences import Sentence
from trimtab.detection.quality import DEFAULT_THRESHOLD
from trimtab.experts.ranking import Expert
from trimtab.store.jobs import Priority
from trimtab.store.records import CALIBRATION, THRESHOLDS
from trimtab.store.tables import arrays, experts, jobs, sentences, versions
from trimtab.store.versions import add_sentences, make_active, make_active_if_first


def write_ranking(
    connection: sa.Connection,
    version_id: int,
    ranking: Sequence[Expert],
    written: Sequence[Sentence],
) -> None:
    """Store a version's experts, with the negatives that the model wrote for it."""
    if (priority := _priority(connection, version_id)) is None:
        return
    if written:
        add_sentences(connection, version_id, written)
    connection.execute(sa.insert(experts), [{"version_id": version_id, **vars(expert)} for expert in ranking])
    summary = sa.update(versions).filter_by(id=version_id)
    connection.execute(summary.values(max_k=len(ranking), best_ap=ranking[0].ap))
    # A starter is activated here, and not when its job ends: by then it could replace a later upload.
    if priority == Priority.STARTER:
        connection.execute(summary.values(activate_when_ready=False))
        make_active_if_first(connection, version_id)


def write_learned(
    connection: sa.Connection, version_id: int, learned: Learned, blobs: Mapping[str, object]
) -> None:
    """Store a version's detector, statistics and levels, and make it active if that was asked for.

    `blobs` is the result of `Arrays.encode`.
    """
    if _priority(connection, version_id) is None:
        return
    connection.execute(sa.insert(arrays).values(version_id=version_id, **blobs))
    _write_scores(connection, version_id, learned.held_out)
    summary = sa.update(versions).filter_by(id=version_id)
    summary = summary.values(
        held_out_auroc=learned.held_out_auroc,
        threshold=sa.func.coalesce(versions.c.threshold, DEFAULT_THRESHOLD),
        thresholds=THRESHOLDS.dump_python(learned.thresholds),
        calibration=CALIBRATION.dump_python(learned.calibration),
        quality_warnings=learned.quality_warnings,
    )
    asked = connection.execute(summary.returning(*versions.c["activate_when_ready", "ticket"])).one()
    if asked.activate_when_ready:
        make_active(connection, version_id, asked.ticket)


def _priority(connection: sa.Connection, version_id: int) -> int | None:
    """Return the priority that a version's job has now, or None if the version is gone."""
    query = sa.select(jobs.c.priority).join_from(versions, jobs).where(versions.c.id == version_id)
    priority: int | None = connection.scalar(query)
    return priority


def _write_scores(connection: sa.Connection, version_id: int, scores: Mapping[str, float]) -> None:
    if scores:
        used = sa.select(sentences.c.position, sentences.c.text).filter_by(version_id=version_id, used=True)
        rows = [{"at": at, "held_out_score": scores[text]} for at, text in connection.execute(used)]
        one = sa.update(sentences).filter_by(version_id=version_id, position=sa.bindparam("at"))
        connection.execute(one, rows)
