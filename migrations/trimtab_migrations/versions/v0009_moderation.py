"""Add versions' bases, rates and batches; scans; and kept decisions."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("versions", sa.Column("base", sa.Text))
    op.add_column("versions", sa.Column("if_better", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("versions", sa.Column("false_positive_rate", sa.Double))
    op.add_column("versions", sa.Column("operating_point", sa.JSON))
    op.add_column("versions", sa.Column("comparison", sa.JSON))
    op.add_column("versions", sa.Column("batch", sa.Integer))
    op.add_column("versions", sa.Column("policy", sa.Text))
    _scans()
    _decisions()


def _scans() -> None:
    op.create_table(
        "scans",
        sa.Column("id", sa.Text),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("policy", sa.Text),
        sa.Column("concepts", sa.JSON, nullable=False),
        sa.Column("layout", sa.JSON, nullable=False),
        sa.Column("summary", sa.JSON),
        sa.Column("job_id", sa.Integer, sa.ForeignKey("jobs.id", name="fk_scans_job_id")),
        sa.PrimaryKeyConstraint("id", name="pk_scans"),
    )
    op.create_index("ix_scans_job_id", "scans", ["job_id"])
    op.create_table(
        "scan_parts",
        sa.Column(
            "scan_id", sa.Text, sa.ForeignKey("scans.id", name="fk_scan_parts_scan_id", ondelete="CASCADE")
        ),
        sa.Column("start", sa.Integer),
        sa.Column("stop", sa.Integer, nullable=False),
        sa.Column("scores", sa.JSON),
        sa.Column("content", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("scan_id", "start", name="pk_scan_parts"),
    )


def _decisions() -> None:
    op.create_table(
        "decisions",
        sa.Column("id", sa.Text),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("policy", sa.Text, nullable=False),
        sa.Column("key", sa.Text),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_decisions"),
    )
    op.create_index("ix_decisions_created_at", "decisions", ["created_at"])
    op.create_index("ix_decisions_expires_at", "decisions", ["expires_at"])
    decision = sa.ForeignKey("decisions.id", name="fk_verdicts_decision_id", ondelete="CASCADE")
    op.create_table(
        "verdicts",
        sa.Column("decision_id", sa.Text, decision),
        sa.Column("position", sa.Integer),
        sa.Column("concept", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("threshold", sa.Double, nullable=False),
        sa.Column("score", sa.Double, nullable=False),
        sa.Column("flagged", sa.Boolean, nullable=False),
        sa.Column("spans", sa.JSON, nullable=False),
        sa.Column("mark", sa.Boolean),
        sa.Column("marked_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("decision_id", "position", name="pk_verdicts"),
    )
