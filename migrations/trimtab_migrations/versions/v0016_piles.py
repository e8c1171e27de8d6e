"""Add piles of unlabelled texts, their readings, and each version's questions."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def _version(table: str) -> sa.Column[int]:
    parent = sa.ForeignKey("versions.id", ondelete="CASCADE", name=f"fk_{table}_version_id")
    return sa.Column("version_id", sa.Integer, parent, nullable=False)


def _lot(table: str) -> sa.Column[str]:
    parent = sa.ForeignKey("lots.digest", ondelete="CASCADE", name=f"fk_{table}_lot")
    return sa.Column("lot", sa.Text, parent, nullable=False)


def upgrade() -> None:
    op.create_table(
        "lots",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_lots"),
    )
    op.create_table(
        "piles",
        _version("piles"),
        _lot("piles"),
        sa.PrimaryKeyConstraint("version_id", "lot", name="pk_piles"),
    )
    op.create_table(
        "lot_parts",
        _lot("lot_parts"),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("texts", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("lot", "position", name="pk_lot_parts"),
    )
    op.create_table(
        "lot_readings",
        _lot("lot_readings"),
        sa.Column("reader_fingerprint", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("tensors", sa.LargeBinary, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("lot", "reader_fingerprint", "position", name="pk_lot_readings"),
    )
    op.create_table(
        "questions",
        _version("questions"),
        sa.Column("questions", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("version_id", name="pk_questions"),
    )
