"""Add policies, the policy that a key is pinned to, and the interventions that an audit runs under."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "policies",
        sa.Column("name", sa.Text),
        sa.Column("policy", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_policies"),
    )
    op.add_column("api_keys", sa.Column("policy", sa.Text))
    op.add_column("audits", sa.Column("policy", sa.Text))
    op.add_column("audits", sa.Column("interventions", sa.JSON, nullable=False, server_default="[]"))
