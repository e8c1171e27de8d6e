"""Add detectors, statistics and calibration. Older versions get theirs from a job that is queued at start."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("versions", sa.Column("held_out_auroc", sa.Double))
    op.add_column("versions", sa.Column("threshold", sa.Double))
    op.add_column("versions", sa.Column("thresholds", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("versions", sa.Column("calibration", sa.JSON))
    op.add_column("versions", sa.Column("doubts", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("sentences", sa.Column("held_out_score", sa.Double))
    op.add_column("jobs", sa.Column("urgency", sa.Integer, nullable=False, server_default="2"))
    op.create_table(
        "arrays",
        sa.Column("version_id", sa.Integer),
        sa.Column("detector", sa.LargeBinary, nullable=False),
        sa.Column("statistics", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("version_id", name="pk_arrays"),
        sa.ForeignKeyConstraint(["version_id"], ["versions.id"], "fk_arrays_version_id", ondelete="CASCADE"),
    )
