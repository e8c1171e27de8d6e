"""Ordinary text that a model wrote, kept so that it is sampled once."""

import sqlalchemy as sa

from trimtab.store.database import Database
from trimtab.store.tables import negative_pools


class PoolStore:
    """Reads and extends one model's pool of passages."""

    def __init__(self, database: Database, fingerprint: str) -> None:
        self._database = database
        self._fingerprint = fingerprint
        self._query = sa.select(negative_pools.c.passages).filter_by(fingerprint=fingerprint)

    def get(self) -> list[str]:
        with self._database.read() as connection:
            return connection.scalar(self._query) or []

    def keep(self, passages: list[str]) -> list[str]:
        """Store the passages that lie past the end of the stored pool, and return the whole pool.

        Stored passages never change, even if another process wrote different ones first.
        """
        with self._database.write() as connection:
            earlier: list[str] = connection.scalar(self._query) or []
            grown = earlier + passages[len(earlier) :]
            connection.execute(sa.delete(negative_pools).filter_by(fingerprint=self._fingerprint))
            connection.execute(
                sa.insert(negative_pools).values(fingerprint=self._fingerprint, passages=grown)
            )
        return grown
