"""Give a version a kind and one summary, drop the detectors on the served model, and name columns plainly.

A version whose detector read with the served model is left without a reader. The next start gives it one.
"""

import hashlib
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op
from safetensors import SafetensorError

from trimtab_migrations.formats import upgrade_calibration, upgraded_statistics

revision = "0013"
down_revision = "0012"

_SUMMARISED = (
    "base", "if_better", "positives", "negatives", "model_written", "detector_positives",
    "detector_negatives", "held_out_auroc", "comparison", "threshold", "thresholds", "false_positive_rate",
    "operating_point", "max_k", "best_ap", "calibration", "early_curves", "warnings", "doubts",
)  # fmt: skip
_ON_SERVED_MODEL = "reader_fingerprint IS NULL OR reader_fingerprint = fingerprint"


def upgrade() -> None:
    op.rename_table("verdicts", "guard_scores")
    op.execute("ALTER TABLE audits RENAME COLUMN terms TO options")
    op.execute("ALTER TABLE jobs RENAME COLUMN urgency TO priority")
    _require("jobs", "lease_until", sa.Double(), "0")
    for table in ("detectors", "readings"):
        op.execute(
            f"DELETE FROM {table} WHERE version_id IN (SELECT id FROM versions WHERE {_ON_SERVED_MODEL})"
        )
    op.execute(f"UPDATE versions SET reader = NULL, reader_fingerprint = NULL WHERE {_ON_SERVED_MODEL}")
    _require("versions", "reader", sa.Text(), "")
    _require("versions", "reader_fingerprint", sa.Text(), "")
    op.add_column("versions", sa.Column("kind", sa.Text, nullable=False, server_default="learned"))
    op.add_column("versions", sa.Column("config", sa.JSON))
    op.add_column("versions", sa.Column("summary", sa.JSON, nullable=False, server_default="{}"))
    _move_statistics()
    _summarise()


def _require(table: str, column: str, kind: sa.types.TypeEngine[Any], default: str) -> None:
    """Forbid null.

    To do so in place, SQLite would build the table anew, and delete the rows that refer to it.
    """
    op.execute(f"ALTER TABLE {table} RENAME COLUMN {column} TO optional")
    op.add_column(table, sa.Column(column, kind, nullable=False, server_default=default))
    op.execute(f"UPDATE {table} SET {column} = optional WHERE optional IS NOT NULL")
    op.drop_column(table, "optional")


def _move_statistics() -> None:
    """Damaged ones are left out, and are gathered again when they are first missed."""
    version = sa.ForeignKey("versions.id", name="fk_statistics_version_id", ondelete="CASCADE")
    statistics = op.create_table(
        "statistics",
        sa.Column("version_id", sa.Integer, version),
        sa.Column("tensors", sa.LargeBinary, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("version_id", name="pk_statistics"),
    )
    connection = op.get_bind()
    for key in connection.scalars(sa.text("SELECT version_id FROM arrays")).all():
        row = connection.execute(sa.text("SELECT * FROM arrays WHERE version_id = :key"), {"key": key}).one()
        with suppress(SafetensorError, KeyError):
            sound = row.checksum in (None, hashlib.sha256(row.detector + row.statistics).hexdigest())
            if sound and (blob := upgraded_statistics(row.statistics)):
                checksum = hashlib.sha256(blob).hexdigest()
                connection.execute(
                    sa.insert(statistics).values(version_id=key, tensors=blob, checksum=checksum)
                )
    op.drop_table("arrays")


def _summarise() -> None:
    connection = op.get_bind()
    versions = sa.Table("versions", sa.MetaData(), autoload_with=connection, resolve_fks=False)
    count = sa.text(
        "SELECT count(*) FROM sentences WHERE version_id = :id AND positive = :side AND source <> 'model'"
    )
    for key, *values in connection.execute(sa.select(*versions.c["id", *_SUMMARISED])).all():
        summary = dict(zip(_SUMMARISED, values, strict=True))
        summary["quality_warnings"] = summary.pop("doubts")
        for name, side in (("detector_positives", True), ("detector_negatives", False)):
            if summary[name] is None:
                summary[name] = connection.scalar(count, {"id": key, "side": side})
        for name in ("calibration", "early_curves"):
            upgrade_calibration(summary[name])
        connection.execute(sa.update(versions).filter_by(id=key).values(summary=summary))
    for column in _SUMMARISED:
        op.drop_column("versions", column)
