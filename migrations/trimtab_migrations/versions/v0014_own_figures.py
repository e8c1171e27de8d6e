"""Keep a version's figures only if they rest on its user's own sentences, and say on how many."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_UNKNOWN: dict[str, object] = {
    "held_out_auroc": None,
    "thresholds": [],
    "operating_point": None,
    "comparison": None,
}


def upgrade() -> None:
    connection = op.get_bind()
    versions = sa.table("versions", sa.column("id"), sa.column("summary", sa.JSON))
    counting = sa.text(
        "SELECT source IN ('starter', 'model') AS written, positive, count(*) FROM sentences "
        "WHERE version_id = :id AND held_out_score IS NOT NULL GROUP BY written, positive"
    )
    for key, summary in connection.execute(sa.select(versions)).all():
        counts = {
            (bool(written), bool(side)): count
            for written, side, count in connection.execute(counting, {"id": key})
        }
        own = [counts.pop((False, side), 0) for side in (True, False)]
        changes = _UNKNOWN if counts or not all(own) else {"measured_on": own}
        connection.execute(sa.update(versions).where(versions.c.id == key).values(summary=summary | changes))
