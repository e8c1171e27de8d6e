"""Store a version's detector, and the readings that it was fitted on, as safetensors with a checksum."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import sqlalchemy as sa

from trimtab.detection.detector import Detector
from trimtab.detection.readings import Readings
from trimtab.errors import ConceptDamaged, VersionGone
from trimtab.references import Reference
from trimtab.store.database import Database
from trimtab.store.jobs import Priority
from trimtab.store.records import Version
from trimtab.store.stages import queue_next_stage
from trimtab.store.tables import detectors, readings, versions
from trimtab.store.tensors import from_bytes, to_bytes

T = TypeVar("T", Detector, Readings)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DetectorStore:
    """Reads detectors and readings. Either is made again from the sentences if it is damaged."""

    database: Database

    def read(self, version_id: int) -> Detector:
        """Read a version's detector. If it is damaged, queue its job again and raise `ConceptNotReady`."""
        query = sa.select(*versions.c["name", "number", "job_id"], detectors).outerjoin_from(
            versions, detectors
        )
        query = query.where(versions.c.id == version_id)
        with self.database.read() as connection:
            if not (row := connection.execute(query).first()):
                raise VersionGone
        if found := _decode(row, Detector):
            return found
        reference, damaged = Reference(row.name, row.number), detectors.c.tensors == row.tensors
        with self.database.write() as connection:
            if connection.execute(
                sa.delete(detectors).filter_by(version_id=version_id).where(damaged)
            ).rowcount:
                log.warning("The stored detector of %s is damaged, and will be learned again", reference)
                queue_next_stage(connection, row.job_id, Priority.REQUESTED)
        raise ConceptDamaged(reference)

    def background_scores(self, version: Version) -> list[float]:
        """The held-out scores of the built-in negatives, if those stood in for the version's own."""
        return self.read(version.id).background_scores.tolist() if version.has_detector else []

    def readings(self, version: Version) -> Iterator[Readings]:
        """Yield all that a version's reader has read for its concept, its base's, and their batches."""
        names = [version.name, *([Reference.parse(version.base).name] if version.base else [])]
        named = versions.c.name.in_(names)
        batches = sa.select(versions.c.batch).where(named).correlate(None)
        kin = sa.select(versions.c.id).filter_by(reader_fingerprint=version.reader_fingerprint)
        kin = kin.where(named | versions.c.batch.in_(batches))
        keys = sa.select(*readings.primary_key).where(readings.c.version_id.in_(kin))
        with self.database.read() as connection:
            found = connection.execute(keys.order_by(*readings.primary_key)).mappings().all()
        for key in found:
            with self.database.read() as connection:
                row = connection.execute(sa.select(readings).filter_by(**key)).first()
            if row and (part := _decode(row, Readings)):
                yield part


def encode(tensors: Detector | Readings) -> dict[str, object]:
    """Serialise tensors as the columns `tensors` and `checksum`."""
    blob = to_bytes(tensors)
    return {"tensors": blob, "checksum": hashlib.sha256(blob).hexdigest()}


def _decode(row: sa.Row[*tuple[Any, ...]], kind: type[T]) -> T | None:
    """Decode a row's tensors, or return None if they are damaged or missing."""
    if row.tensors is None or hashlib.sha256(row.tensors).hexdigest() != row.checksum:
        return None
    return kind(**from_bytes(row.tensors))
