"""Store a version that was learned elsewhere. The stages that came with it are ready at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from trimtab.concepts.lineage import Setting
from trimtab.detection.detector import Detector
from trimtab.experts.ranking import Expert
from trimtab.store.archive import Manifest
from trimtab.store.arrays import Arrays
from trimtab.store.detectors import encode
from trimtab.store.jobs import Priority, check_room
from trimtab.store.policies import check_not_steering
from trimtab.store.records import CALIBRATION
from trimtab.store.results import write_ranking
from trimtab.store.stages import queue_next_stage
from trimtab.store.tables import arrays, detectors, jobs, versions
from trimtab.store.uploads import NewVersion, UploadStore, insert_version
from trimtab.store.versions import make_active, threshold_columns


@dataclass(frozen=True)
class Imported:
    """The results in a file that fit this server's models."""

    manifest: Manifest
    setting: Setting | None
    """None if the detector has to be learned again."""
    detector: Detector | None
    """None beside a `setting` if the version detects with its token-level detector."""
    experts: Sequence[Expert]
    arrays: Arrays | None


def add_imported(store: UploadStore, upload: NewVersion, found: Imported, max_queued: int) -> int:
    """Add a version, queue whatever it lacks, and return its number."""
    manifest, values = found.manifest, dict[str, object]()
    blobs = {
        detectors: found.detector and encode(found.detector),
        arrays: found.arrays and found.arrays.encode(),
    }
    if found.setting:
        kept = {"reader_fingerprint", "held_out_auroc", "detector_positives", "detector_negatives"}
        values |= manifest.model_dump(include={*kept, "quality_warnings"}) | threshold_columns(found.setting)
        values |= {} if found.detector else {"reader": None}
    if found.arrays:
        values["calibration"] = CALIBRATION.dump_python(manifest.calibration)
    with store.database.write() as connection:
        if upload.activate and not upload.steering:
            check_not_steering(connection, upload.name)
        row = insert_version(connection, store.models, upload, Priority.REQUESTED)
        for table, blob in blobs.items():
            if blob:
                connection.execute(sa.insert(table).values(version_id=row.id, **blob))
        if found.experts:
            write_ranking(connection, row.id, found.experts, ())
        if values:
            connection.execute(sa.update(versions).filter_by(id=row.id).values(values))
        if queue_next_stage(connection, row.job_id):
            check_room(connection, store.models.fingerprints, max_queued + 1)
        else:
            connection.execute(sa.update(jobs).filter_by(id=row.job_id).values(status="ready", progress=1))
            if upload.activate:
                make_active(connection, row.id)
        return int(row.number)
