"""Store a version that was learned elsewhere. The stages that came with it are ready at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from trimtab.detection.kinds.protocol import Tensors
from trimtab.detection.measures.lineage import Setting
from trimtab.experts.ranking import Expert
from trimtab.steering.statistics import Statistics
from trimtab.store.archive import Manifest
from trimtab.store.jobs import Priority, check_room
from trimtab.store.policies import check_not_steering
from trimtab.store.results import write_ranking
from trimtab.store.stages import queue_next_stage
from trimtab.store.summaries import amend, threshold_fields
from trimtab.store.tables import detectors, jobs, statistics
from trimtab.store.tensors import encode
from trimtab.store.uploads import NewVersion, UploadStore, insert_version
from trimtab.store.versions import make_active


@dataclass(frozen=True)
class Imported:
    """The results in a file that fit this server's models."""

    manifest: Manifest
    setting: Setting | None
    """None if the detector has to be learned again."""
    detector: Tensors | None
    experts: Sequence[Expert]
    statistics: Statistics | None


def add_imported(store: UploadStore, upload: NewVersion, found: Imported, max_queued: int) -> int:
    """Add a version, queue whatever it lacks, and return its number."""
    manifest, blobs = found.manifest, {}
    values: dict[str, Any] = {}
    if found.setting and found.detector is not None:
        blobs[detectors] = encode(found.detector)
        values |= manifest.model_dump(include={"tuning", "detector_positives", "detector_negatives"})
        values |= threshold_fields(found.setting) | {"warn": manifest.quality_warnings}
    if found.statistics:
        blobs[statistics], values["calibration"] = encode(vars(found.statistics)), manifest.calibration
    with store.database.write() as connection:
        if upload.activate and not upload.steering:
            check_not_steering(connection, upload.name)
        row = insert_version(connection, store.models, upload, Priority.REQUESTED)
        for table, blob in blobs.items():
            connection.execute(sa.insert(table).values(version_id=row.id, **blob))
        if found.experts:
            write_ranking(connection, row.id, found.experts, ())
        amend(connection, row.id, **values)
        if queue_next_stage(connection, row.job_id):
            check_room(connection, store.models.fingerprints, max_queued + 1)
        else:
            connection.execute(sa.update(jobs).filter_by(id=row.job_id).values(status="ready", progress=1))
            if upload.activate:
                make_active(connection, row.id)
        return int(row.number)
