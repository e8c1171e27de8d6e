"""Add audits and their results, and let a job belong to either a version or an audit."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "audits",
        sa.Column("id", sa.Text),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("contrast", sa.JSON, nullable=False),
        sa.Column("terms", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("summary", sa.JSON),
        sa.Column("prompts", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audits"),
    )
    op.create_table(
        "audit_results",
        sa.Column("audit_id", sa.Text),
        sa.Column("position", sa.Integer),
        sa.Column("result", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("audit_id", "position", name="pk_audit_results"),
        sa.ForeignKeyConstraint(["audit_id"], ["audits.id"], "fk_audit_results_audit_id", ondelete="CASCADE"),
    )
    with op.batch_alter_table("jobs", table_kwargs={"sqlite_autoincrement": True}) as jobs:
        jobs.alter_column("version_id", nullable=True)
        jobs.add_column(sa.Column("audit_id", sa.Text))
        jobs.create_unique_constraint("uq_jobs_audit_id", ["audit_id"])
        jobs.create_foreign_key("fk_jobs_audit_id", "audits", ["audit_id"], ["id"], ondelete="CASCADE")
