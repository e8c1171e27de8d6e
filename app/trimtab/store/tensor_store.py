"""Read what is stored of a version as tensors: its detector, its statistics and its sentences' readings."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from trimtab.detection.kinds.protocol import Tensors
from trimtab.detection.measures.lineage import HeldOutScores, Scored
from trimtab.errors import ConceptDamaged, VersionGone
from trimtab.references import Reference
from trimtab.steering.statistics import Statistics
from trimtab.store.database import Database
from trimtab.store.jobs import Priority
from trimtab.store.records import Version
from trimtab.store.stages import queue_next_stage
from trimtab.store.summaries import amend
from trimtab.store.tables import detectors, jobs, readings, statistics, versions
from trimtab.store.tensors import decode

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TensorStore:
    """Checks what it reads against its checksum. What is damaged is made again from the sentences."""

    database: Database

    def detector(self, version_id: int) -> Tensors:
        return self._read(detectors, version_id)

    def statistics(self, version_id: int) -> Statistics:
        return Statistics(**self._read(statistics, version_id))

    def held_out(self, version: Version, sentences: Mapping[str, Scored]) -> HeldOutScores:
        """Its sentences' scores, with those that are stored beside its detector."""
        tensors = self.detector(version.id) if version.has_detector else {}
        return replace(HeldOutScores.of((), tensors), sentences=sentences)

    def readings(self, version: Version) -> Iterator[Tensors]:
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
            if row and (part := decode(row)):
                yield part

    def _read(self, table: sa.Table, version_id: int) -> Tensors:
        """If the tensors are damaged, queue the version's job again and raise `ConceptNotReady`.

        Its ranking, its threshold and which version is active all stay as they are.
        """
        with self.database.read() as connection:
            if (found := decode(_row(connection, table, version_id))) is not None:
                return found
        with self.database.write() as connection:
            if (found := decode(row := _row(connection, table, version_id))) is not None:
                return found  # another server's rebuild has just ended
            reference = Reference(row.name, row.number)
            if row.tensors is not None or row.status == "ready":
                log.warning(
                    "What is stored for %s in %s is damaged, and will be learned again", reference, table.name
                )
                connection.execute(sa.delete(table).filter_by(version_id=version_id))
                if table is statistics:
                    amend(connection, version_id, calibration=None, early_curves=None)
                if row.status == "ready":
                    connection.execute(
                        sa.update(versions).filter_by(id=version_id).values(activate_when_ready=False)
                    )
                queue_next_stage(connection, row.job_id, Priority.REQUESTED)
        raise ConceptDamaged(reference)


def _row(connection: sa.Connection, table: sa.Table, version_id: int) -> sa.Row[*tuple[Any, ...]]:
    query = sa.select(*versions.c["name", "number", "job_id"], jobs.c.status, table).join_from(versions, jobs)
    query = query.outerjoin(table, table.c.version_id == versions.c.id)
    if row := connection.execute(query.where(versions.c.id == version_id)).first():
        return row
    raise VersionGone
