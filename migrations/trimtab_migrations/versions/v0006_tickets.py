"""Add tickets, which decide the order in which uploads become active, and a checksum for arrays."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

# A version that is waiting to become active gets a ticket above every activation, in the order of the ids.
# If a newer version of its concept has been active, it gets 0, so that it cannot replace that one.
_TICKETS = """
UPDATE versions SET ticket = CASE
    WHEN EXISTS (
        SELECT 1 FROM versions AS newer
        WHERE newer.name = versions.name AND newer.fingerprint = versions.fingerprint
            AND newer.number > versions.number AND newer.activation IS NOT NULL
    ) THEN 0
    ELSE id + (SELECT coalesce(max(activation), 0) FROM versions)
END
WHERE activate_when_ready AND activation IS NULL
"""


def upgrade() -> None:
    op.add_column("versions", sa.Column("ticket", sa.Integer))
    op.add_column("arrays", sa.Column("checksum", sa.Text))
    op.execute(_TICKETS)
