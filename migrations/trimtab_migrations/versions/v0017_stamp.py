"""Add the stamp by which a server knows that what it has read of versions and policies still holds."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    stamps = op.create_table(
        "stamps", sa.Column("stamp", sa.Text), sa.PrimaryKeyConstraint("stamp", name="pk_stamps")
    )
    op.bulk_insert(stamps, [{"stamp": ""}])
