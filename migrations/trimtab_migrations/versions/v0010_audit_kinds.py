"""Allow audits of groups and of pairs: an audit gets a `kind`, and the report on its file, if any."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("audits", sa.Column("kind", sa.Text, nullable=False, server_default="parity"))
    op.add_column("audits", sa.Column("report", sa.JSON))
