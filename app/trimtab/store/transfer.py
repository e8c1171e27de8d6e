"""Move a one-process installation's data into another database."""

from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from trimtab.errors import StartupError
from trimtab.store.database import Database, open_file
from trimtab.store.tables import jobs, metadata, stamps, versions

_ROWS_AT_ONCE = 500


def copy_from_sqlite(file: Path, target: Database) -> int:
    """Copy every table into the empty `target` in one transaction, and return the number of rows."""
    copied = 0
    with closing(open_file(file)) as source, source.read() as reader, target.write() as writer:
        for table in (one for one in metadata.sorted_tables if one is not stamps):
            if writer.execute(sa.select(1).select_from(table).limit(1)).first():
                raise StartupError(
                    f"The database to copy into must be empty, and its table {table.name} is not. "
                    "Set TRIMTAB_DATABASE_URL to a new one."
                )
            for rows in reader.execute(sa.select(table)).partitions(_ROWS_AT_ONCE):
                writer.execute(
                    sa.insert(table), [dict(zip(table.c.keys(), row, strict=True)) for row in rows]
                )
                copied += len(rows)
        if not target.is_file:
            for table in (versions, jobs):
                sequence = sa.func.pg_get_serial_sequence(table.name, "id")
                writer.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))
    return copied
