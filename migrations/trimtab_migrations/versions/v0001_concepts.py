"""Create the tables of concepts, their versions, sentences, experts and jobs, and the pools of negatives."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _belongs_to_version(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["version_id"], ["versions.id"], f"fk_{table}_version_id", ondelete="CASCADE"
    )


def upgrade() -> None:
    op.create_table(
        "concepts",
        sa.Column("name", sa.Text),
        sa.Column("last_version", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_concepts"),
    )
    op.create_table(
        "versions",
        sa.Column("id", sa.Integer),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("activate_when_ready", sa.Boolean, nullable=False),
        sa.Column("activation", sa.Integer),
        sa.Column("positives", sa.Integer, nullable=False),
        sa.Column("negatives", sa.Integer, nullable=False),
        sa.Column("model_written", sa.Integer, nullable=False),
        sa.Column("max_k", sa.Integer),
        sa.Column("best_ap", sa.Double),
        sa.Column("warnings", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_versions"),
        sa.ForeignKeyConstraint(["name"], ["concepts.name"], "fk_versions_name"),
        sa.UniqueConstraint("name", "number", name="uq_versions_name_number"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "sentences",
        sa.Column("version_id", sa.Integer),
        sa.Column("position", sa.Integer),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("positive", sa.Boolean, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("used", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("version_id", "position", name="pk_sentences"),
        _belongs_to_version("sentences"),
    )
    op.create_table(
        "experts",
        sa.Column("version_id", sa.Integer),
        sa.Column("rank", sa.Integer),
        sa.Column("layer", sa.Text, nullable=False),
        sa.Column("unit", sa.Integer, nullable=False),
        sa.Column("ap", sa.Double, nullable=False),
        sa.Column("auroc", sa.Double, nullable=False),
        sa.Column("on_mean", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("version_id", "rank", name="pk_experts"),
        _belongs_to_version("experts"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer),
        sa.Column("version_id", sa.Integer, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.UniqueConstraint("version_id", name="uq_jobs_version_id"),
        _belongs_to_version("jobs"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_jobs_status", "jobs", ["status"])
    op.create_table(
        "negative_pools",
        sa.Column("fingerprint", sa.Text),
        sa.Column("passages", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("fingerprint", name="pk_negative_pools"),
    )
