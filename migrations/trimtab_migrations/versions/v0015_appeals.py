"""Give decisions their request, user, role and position, and each guard's part its own action."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    for table, name in (("decisions", "request"), ("decisions", "user"), ("marks", "user")):
        op.add_column(table, sa.Column(name, sa.Text))
        op.create_index(f"ix_{table}_{name}", table, [name])
    op.add_column("decisions", sa.Column("role", sa.Text))
    op.add_column("decisions", sa.Column("position", sa.Integer))
    op.add_column("decisions", sa.Column("shadow", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("guard_scores", sa.Column("action", sa.Text, nullable=False, server_default="passed"))
    op.execute("""
        UPDATE guard_scores SET action = (SELECT action FROM decisions WHERE decisions.id = decision_id)
        WHERE flagged
    """)
