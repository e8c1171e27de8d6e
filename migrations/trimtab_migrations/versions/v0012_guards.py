"""Keep marks apart from decisions, let guards without `on` judge chats' prompts, and drop old readings."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("versions", sa.Column("adjusted", sa.Integer))
    op.execute("DELETE FROM readings")  # of texts as they were cut before; the sentences are read again
    _marks()
    _guards()


def _marks() -> None:
    op.create_table(
        "marks",
        sa.Column("decision_id", sa.Text),
        sa.Column("concept", sa.Text),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("positive", sa.Boolean, nullable=False),
        sa.Column("marked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("overruled", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("decision_id", "concept", name="pk_marks"),
    )
    op.create_index("ix_marks_concept", "marks", ["concept"])
    # A mark is overruled if the first correction that says the opposite came after it.
    op.execute("""
        WITH corrections AS (
            SELECT name, text, positive, MIN(created_at) AS made
            FROM sentences JOIN versions ON versions.id = version_id
            WHERE source = 'correction' GROUP BY name, text, positive
        )
        INSERT INTO marks (decision_id, concept, text, positive, marked_at, overruled)
        SELECT DISTINCT decision_id, concept, decisions.text, mark, marked_at, made IS NOT NULL
        FROM verdicts JOIN decisions ON decisions.id = decision_id
        LEFT JOIN corrections ON name = concept AND corrections.text = TRIM(decisions.text)
            AND positive <> mark AND made > marked_at
        WHERE mark IS NOT NULL
    """)
    op.drop_column("verdicts", "mark")
    op.drop_column("verdicts", "marked_at")


def _guards() -> None:
    """A guard that had no `on` was stored with `["answer"]`."""
    policies = sa.table("policies", sa.column("name", sa.Text), sa.column("policy", sa.JSON))
    connection = op.get_bind()
    for name, policy in connection.execute(sa.select(policies)).all():
        for guard in policy.get("guards", ()):
            if guard.get("on") == ["answer"]:
                del guard["on"]
        connection.execute(sa.update(policies).filter_by(name=name).values(policy=policy))
