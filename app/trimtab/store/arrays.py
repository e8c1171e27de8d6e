"""Store a version's token-level detector and statistics as safetensors. Damaged ones are learned again."""

import hashlib
import logging
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from safetensors import SafetensorError

from trimtab.detection.token_level.detector import TokenDetectors
from trimtab.errors import ConceptDamaged, VersionGone
from trimtab.references import Reference
from trimtab.steering.statistics import Statistics
from trimtab.store.database import Database
from trimtab.store.jobs import Priority
from trimtab.store.stages import queue_next_stage
from trimtab.store.tables import arrays, jobs, versions
from trimtab.store.tensors import from_bytes, to_bytes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arrays:
    """What was learned on the served model: the token-level detector, and the statistics for steering."""

    detector: TokenDetectors
    statistics: Statistics

    def encode(self) -> dict[str, object]:
        """Serialise the tensors as the columns of a row of `arrays`."""
        detector, statistics = to_bytes(self.detector), to_bytes(self.statistics)
        return {"detector": detector, "statistics": statistics, "checksum": _checksum(detector, statistics)}


@dataclass(frozen=True)
class ArrayStore:
    """Reads versions' arrays, and checks them against their checksum."""

    database: Database

    def read(self, version_id: int) -> Arrays:
        """Read the arrays of a version that has been learned.

        If they are damaged, this queues the version's job again and raises `ConceptNotReady`.
        """
        with self.database.read() as connection:
            if found := _decode(_row(connection, version_id)):
                return found
        with self.database.write() as connection:
            row = _row(connection, version_id)
            if found := _decode(row):  # another server's rebuild has just ended
                return found
            reference = Reference(row.name, row.number)
            if row.status == "ready":
                log.warning("The stored arrays of %s are damaged, and will be learned again", reference)
                _queue_again(connection, version_id, row.job_id)
        raise ConceptDamaged(reference)


def _row(connection: sa.Connection, version_id: int) -> sa.Row[*tuple[Any, ...]]:
    query = sa.select(*versions.c["name", "number", "job_id"], jobs.c.status, arrays).join_from(
        versions, jobs
    )
    query = query.outerjoin(arrays, arrays.c.version_id == versions.c.id)
    if row := connection.execute(query.where(versions.c.id == version_id)).first():
        return row
    raise VersionGone


def _decode(row: sa.Row[*tuple[Any, ...]]) -> Arrays | None:
    """Decode a row's arrays, or return None if they are damaged or missing.

    Rows from before schema 0006 have no checksum.
    """
    try:
        if row.checksum not in (None, _checksum(row.detector, row.statistics)):
            return None
        detector, statistics = from_bytes(row.detector), from_bytes(row.statistics)
        if any(tensor.isnan().any() for tensor in (*detector.values(), *statistics.values())):
            return None
        return Arrays(TokenDetectors(**detector), Statistics(**statistics))
    except (SafetensorError, TypeError):
        return None


def _queue_again(connection: sa.Connection, version_id: int, job_id: int) -> None:
    """Drop a version's arrays and levels, and queue its job to learn them again from its sentences.

    Its ranking, its threshold and which version is active all stay as they are.
    """
    connection.execute(sa.delete(arrays).filter_by(version_id=version_id))
    version = sa.update(versions).filter_by(id=version_id)
    connection.execute(version.values(calibration=None, activate_when_ready=False))
    queue_next_stage(connection, job_id, Priority.REQUESTED)


def _checksum(detector: bytes, statistics: bytes) -> str:
    return hashlib.sha256(detector + statistics).hexdigest()
