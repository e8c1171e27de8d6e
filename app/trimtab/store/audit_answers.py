"""What an upstream has answered so far for an audit, and how many calls that took."""

import sqlalchemy as sa

from trimtab.store.database import Database
from trimtab.store.tables import audit_answers, audits


def read_answers(database: Database, audit_id: str) -> tuple[int, dict[tuple[int, int], str]]:
    """The number of calls, and each answer by the indexes of its prompt and of its sample."""
    with database.read() as connection:
        rows = connection.execute(sa.select(audit_answers).filter_by(audit_id=audit_id))
        answers = {(row.prompt, row.sample): row.text for row in rows}
        return connection.scalar(sa.select(audits.c.calls).filter_by(id=audit_id)) or 0, answers


def count_call(connection: sa.Connection, audit_id: str) -> None:
    connection.execute(sa.update(audits).filter_by(id=audit_id).values(calls=audits.c.calls + 1))


def write_answer(connection: sa.Connection, audit_id: str, prompt: int, sample: int, text: str) -> None:
    connection.execute(
        sa.insert(audit_answers).values(audit_id=audit_id, prompt=prompt, sample=sample, text=text)
    )


def drop_answers(connection: sa.Connection, audit_id: str) -> None:
    connection.execute(sa.delete(audit_answers).filter_by(audit_id=audit_id))
