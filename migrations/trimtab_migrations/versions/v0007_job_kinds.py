"""Allow jobs of any kind: a job gets a `kind`, and versions and audits point to their job by `job_id`."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_DESCRIBE = (
    """UPDATE jobs SET kind = 'concept', (name, fingerprint, precedence) = (
        SELECT versions.name || '@' || number, versions.fingerprint, activation
        FROM versions WHERE versions.id = jobs.version_id
    ) WHERE version_id IS NOT NULL""",
    """UPDATE jobs SET kind = 'audit', name = 'audit ' || audit_id, fingerprint = (
        SELECT audits.fingerprint FROM audits WHERE audits.id = jobs.audit_id
    ) WHERE audit_id IS NOT NULL""",
)
_SUBJECTS = {"versions": "version_id", "audits": "audit_id"}


def upgrade() -> None:
    for name in ("kind", "name", "fingerprint"):
        op.add_column("jobs", sa.Column(name, sa.Text))
    op.add_column("jobs", sa.Column("precedence", sa.Integer))
    for statement in _DESCRIBE:
        op.execute(statement)

    # SQLite drops a column by building the table anew, which it cannot do once other tables refer to it.
    connection = op.get_bind()
    links = connection.execute(sa.text("SELECT id, version_id, audit_id FROM jobs")).mappings().all()
    with op.batch_alter_table("jobs", table_kwargs={"sqlite_autoincrement": True}) as jobs:
        for name in ("kind", "name", "fingerprint"):
            jobs.alter_column(name, nullable=False)
        for column in _SUBJECTS.values():
            jobs.drop_column(column)

    # In plain SQL, since Alembic would build `versions` anew, and dropping it would delete its sentences.
    for table, column in _SUBJECTS.items():
        op.execute(
            f"ALTER TABLE {table} ADD COLUMN job_id INTEGER CONSTRAINT fk_{table}_job_id REFERENCES jobs (id)"
        )
        op.create_index(f"ix_{table}_job_id", table, ["job_id"])
        if its := [dict(link) for link in links if link[column] is not None]:
            connection.execute(sa.text(f"UPDATE {table} SET job_id = :id WHERE id = :{column}"), its)
