"""Why the database refused a statement, in words for the caller. The driver's own would name its host."""

import sqlite3

from sqlalchemy import exc

BUSY = "The database is busy. Try again shortly."
SILENT = "The database does not answer. Try again shortly."
READ_ONLY = "The database is read-only, so nothing can be stored. What is stored can still be used."
FULL = "The database's disk is full, so nothing can be stored. Free some space."
_DISK = "The database's disk cannot be written or read. It may be full, or past a quota."
_DAMAGED = "The database is damaged. Restore a backup."
_CANNOT_OPEN = "The database's file cannot be opened. Check that its folder exists and can be written."

_BY_SQLSTATE = {"25006": READ_ONLY, "53100": FULL, "55P03": BUSY, "58030": _DISK, "XX001": _DAMAGED}
_BY_SQLITE_CODE = {
    sqlite3.SQLITE_BUSY: BUSY,
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_FULL: FULL,
    sqlite3.SQLITE_IOERR: _DISK,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CANTOPEN: _CANNOT_OPEN,
}


def explain(error: exc.DBAPIError) -> str | None:
    """None if the fault is Trimtab's own, and not the database's."""
    primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    known = _BY_SQLSTATE.get(getattr(error.orig, "sqlstate", None) or "") or _BY_SQLITE_CODE.get(primary_code)
    return known or (
        SILENT if isinstance(error, exc.OperationalError) or error.connection_invalidated else None
    )
