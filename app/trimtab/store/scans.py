"""Add, read and delete scans, and store their scores part by part."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import sqlalchemy as sa
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from trimtab.detection.specs import AppliedDetector
from trimtab.errors import ScanNotFound
from trimtab.scans.rows import Layout, Part, Row
from trimtab.scans.summary import ScanSummary
from trimtab.store.dialects import insert_many
from trimtab.store.paging import Paging, select_record
from trimtab.store.runs import Run, RunStore
from trimtab.store.tables import scan_parts, scans

ScoredRow: TypeAlias = tuple[Row, Sequence[float]]


@dataclass(frozen=True)
class Scan(Run):
    """A scan and the state of its job. Its rows are read separately."""

    concepts: dict[str, AppliedDetector]
    """By the names that they were asked for under."""
    layout: Layout
    summary: ScanSummary | None


class ScanStore(RunStore[Scan]):
    kind, table, record = "scan", scans, TypeAdapter(Scan)

    def add(
        self,
        concepts: Mapping[str, AppliedDetector],
        policy: str | None,
        layout: Layout,
        parts: Iterable[Part],
        max_queued: int,
    ) -> str:
        """Queue a scan for a worker with this reader, and return its id."""
        row = to_jsonable_python({"policy": policy, "concepts": concepts, "layout": layout})
        with self.database.write() as connection:
            scan_id = self._insert(connection, row, self.models.reader_fingerprint, max_queued)
            insert_many(connection, scan_parts, ((scan_id, p.start, p.stop, None, p.content) for p in parts))
        return scan_id

    def next_unscored(self, scan_id: str, start: int) -> Part | None:
        query = select_record(scan_parts, Part).filter_by(scan_id=scan_id)
        query = query.where(scan_parts.c.start >= start, scan_parts.c.scores.is_(None))
        with self.database.read() as connection:
            row = connection.execute(query.order_by(scan_parts.c.start).limit(1)).first()
        return None if row is None else Part(*row)

    def scored(self, scan: Scan, paging: Paging) -> Iterator[list[ScoredRow]]:
        """Yield a finished scan's rows, a part at a time. No connection is held between parts."""
        at, stop = paging.offset, scan.layout.rows
        stop = stop if paging.limit is None else min(stop, at + paging.limit)
        parts = sa.select(scan_parts).filter_by(scan_id=scan.id).order_by(scan_parts.c.start.desc()).limit(1)
        while at < stop:
            with self.database.read() as connection:
                if not (found := connection.execute(parts.where(scan_parts.c.start <= at)).first()):
                    raise ScanNotFound("The scan has just been deleted.")
            rows = zip(Part(found.start, found.stop, found.content).rows, found.scores, strict=True)
            yield list(rows)[at - found.start : stop - found.start]
            at = found.stop


def write_scores(connection: sa.Connection, scan_id: str, part: Part, scores: list[list[float]]) -> None:
    connection.execute(
        sa.update(scan_parts).filter_by(scan_id=scan_id, start=part.start).values(scores=scores)
    )
