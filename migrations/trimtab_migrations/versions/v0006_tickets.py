"""An upload's place in the order of activation, and a checksum for a version's arrays."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

# Those that wait go after all that have been active, in their own order; but not after a newer version.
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
