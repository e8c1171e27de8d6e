"""Add detectors on a reader, with their readings; versions without steering; and the starter policy."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("versions", sa.Column("reader", sa.Text))
    op.add_column("versions", sa.Column("reader_fingerprint", sa.Text))
    op.add_column("versions", sa.Column("steering", sa.Boolean, nullable=False, server_default=sa.true()))
    op.add_column("versions", sa.Column("detector_positives", sa.Integer))
    op.add_column("versions", sa.Column("detector_negatives", sa.Integer))
    op.add_column("policies", sa.Column("starter", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_table("detectors", _version_key("detectors"), *_tensors(), _key("detectors"))
    position = sa.Column("position", sa.Integer)
    op.create_table("readings", _version_key("readings"), position, *_tensors(), _key("readings", "position"))


def _version_key(table: str) -> sa.Column[int]:
    version = sa.ForeignKey("versions.id", name=f"fk_{table}_version_id", ondelete="CASCADE")
    return sa.Column("version_id", sa.Integer, version)


def _tensors() -> tuple[sa.Column[bytes], sa.Column[str]]:
    tensors = sa.Column("tensors", sa.LargeBinary, nullable=False)
    return tensors, sa.Column("checksum", sa.Text, nullable=False)


def _key(table: str, *others: str) -> sa.PrimaryKeyConstraint:
    return sa.PrimaryKeyConstraint("version_id", *others, name=f"pk_{table}")
