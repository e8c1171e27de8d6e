"""Let a version's levels of one mode be used while its job calibrates the other."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("versions", sa.Column("early_curves", sa.JSON))
