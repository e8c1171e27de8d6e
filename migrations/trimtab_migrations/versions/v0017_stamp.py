"""Add the stamp that tells a server whether versions or policies have changed, and an index of versions."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    stamps = op.create_table(
        "stamps", sa.Column("stamp", sa.Text), sa.PrimaryKeyConstraint("stamp", name="pk_stamps")
    )
    op.bulk_insert(stamps, [{"stamp": ""}])
    standing = ["name", "fingerprint", "reader_fingerprint", "activation", "number", "ticket", "adjusted"]
    op.create_index("ix_versions_standing", "versions", standing)
