"""Let an audit count its calls to an upstream, and keep the answers until it has finished."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("audits", sa.Column("calls", sa.Integer, nullable=False, server_default="0"))
    op.create_table(
        "audit_answers",
        sa.Column("audit_id", sa.Text),
        sa.Column("prompt", sa.Integer),
        sa.Column("sample", sa.Integer),
        sa.Column("text", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("audit_id", "prompt", "sample", name="pk_audit_answers"),
        sa.ForeignKeyConstraint(
            ["audit_id"], ["audits.id"], name="fk_audit_answers_audit_id", ondelete="CASCADE"
        ),
    )
