"""The models that a process has, as the store knows them, and which versions they can serve."""

from dataclasses import dataclass

import sqlalchemy as sa

from trimtab.store.tables import versions

NO_MODEL = "none"
"""The name and the fingerprint that stand for the served model in a process that has none."""


@dataclass(frozen=True)
class Models:
    """The names and fingerprints of the served model and of the reader."""

    model: str
    fingerprint: str
    reader: str
    reader_fingerprint: str

    @property
    def fingerprints(self) -> tuple[str, str]:
        return self.fingerprint, self.reader_fingerprint

    @property
    def own_versions(self) -> sa.ColumnElement[bool]:
        """The condition that a version was made for this served model."""
        return versions.c.fingerprint == self.fingerprint

    @property
    def readable_versions(self) -> sa.ColumnElement[bool]:
        """The condition that a version's detector reads with this reader."""
        return versions.c.reader_fingerprint == self.reader_fingerprint
