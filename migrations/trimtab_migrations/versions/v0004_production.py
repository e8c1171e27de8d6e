"""Add leases on jobs, API keys, and a record of the versions that were carried over to another model."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("lease_until", sa.Double))
    op.create_table(
        "carried",
        sa.Column("version_id", sa.Integer),
        sa.Column("fingerprint", sa.Text),
        sa.PrimaryKeyConstraint("version_id", "fingerprint", name="pk_carried"),
        sa.ForeignKeyConstraint(["version_id"], ["versions.id"], "fk_carried_version_id", ondelete="CASCADE"),
    )
    op.create_table(
        "api_keys",
        sa.Column("digest", sa.Text),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("digest", name="pk_api_keys"),
    )
