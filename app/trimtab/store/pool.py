"""The text that a model wrote to serve as negatives, kept so that it is sampled once."""

import sqlalchemy as sa

from trimtab.store.database import Database
from trimtab.store.tables import negative_pools


class PoolStore:
    def __init__(self, database: Database, fingerprint: str) -> None:
        self._database = database
        self._fingerprint = fingerprint
        self._query = sa.select(negative_pools.c.passages).filter_by(fingerprint=fingerprint)

    def get(self) -> list[str] | None:
        with self._database.read() as connection:
            passages: list[str] | None = connection.scalar(self._query)
        return passages

    def keep(self, passages: list[str]) -> list[str]:
        """The pool that stands: this one, unless another process stored its own first."""
        with self._database.write() as connection:
            earlier: list[str] | None = connection.scalar(self._query)
            if earlier is not None:
                return earlier
            connection.execute(
                sa.insert(negative_pools).values(fingerprint=self._fingerprint, passages=passages)
            )
        return passages
