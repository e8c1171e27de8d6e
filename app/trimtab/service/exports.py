"""Export a version as one file, and import such a file, to move a concept between servers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from trimtab.concepts import soundness
from trimtab.concepts.lineage import HeldOutScores, settle
from trimtab.concepts.sentences import Sentence
from trimtab.errors import InvalidRequest, UnreadableFile, VersionGone
from trimtab.references import Reference
from trimtab.service.library import again_if_deleted, check_ready, check_usable, find
from trimtab.service.loading import Loaded
from trimtab.service.uploads import Uploads
from trimtab.steering.control_vector import control_vector
from trimtab.store.archive import FORMAT, Archive, Manifest, Unpacker
from trimtab.store.arrays import ArrayStore
from trimtab.store.catalogue import Catalogue
from trimtab.store.detectors import DetectorStore
from trimtab.store.imports import Imported, add_imported
from trimtab.store.records import Paging, Version
from trimtab.store.uploads import NewVersion


@dataclass(frozen=True)
class Exports:
    """The operations behind `/concepts/{name}/export` and `/concepts/import`."""

    catalogue: Catalogue
    arrays: ArrayStore
    detectors: DetectorStore
    uploads: Uploads
    unpacker: Unpacker
    loaded: Loaded

    @again_if_deleted
    def export(self, reference: Reference) -> tuple[Version, bytes]:
        version = find(self.catalogue, reference)
        check_ready(version, "detector")
        check_ready(version, "levels" if version.steers else "detector")
        experts = self.catalogue.experts(version.id, Paging()).items
        own: dict[str, Any] = {"format": FORMAT, "experts": experts}
        fields = {
            name: own[name] if name in own else getattr(version, name) for name in Manifest.model_fields
        }
        archive = Archive(
            Manifest.model_construct(**fields),
            self._sentences(version),
            self.detectors.read(version.id) if version.has_detector else None,
            self.arrays.read(version.id) if version.learned else None,
        )
        return version, archive.pack()

    @again_if_deleted
    def control_vector(self, reference: Reference) -> tuple[Version, bytes]:
        model, version = self.loaded.reader.model, find(self.catalogue, reference)
        if not model.is_causal or len(model.stream.outputs) < 2:
            detail = f"format: gguf is for a decoder of two blocks or more, and {model.name} is not one."
            raise InvalidRequest(detail, field="format")
        check_usable(version, self.loaded.models, "levels")
        return version, control_vector(model, self.arrays.read(version.id).statistics)

    def add(self, archive: Archive, name: str, activate: bool) -> Reference:
        """Store a file's version as a concept's next. What other models learned is learned again."""
        manifest, found = archive.manifest, self._fitting(archive)
        own = [one for one in archive.sentences if one.source != "model"]
        labelled = [(one.text, one.positive, one.source) for one in own]
        if len({one.text for one in own}) < len(own):
            raise UnreadableFile("The file is damaged: it has a sentence twice.")
        dataset = self.uploads.builder.build((), None, base=labelled, steering=manifest.steers)
        if found.experts:
            content = list(archive.sentences)
        else:  # this model ranks its own sample, against stand-ins of its own
            content = [replace(one, used=one.text in dataset.used) for one in own]
        warnings = self.uploads.replacing(name, len(own)) if activate else []
        if not found.setting:
            content = [replace(one, held_out_score=None) for one in content]
            warnings.append(
                f"Its detector read with {manifest.reader or manifest.model}, which is not the reader here. "
                "It is learned again, so its scores change: check its threshold."
            )
        if manifest.steers and not found.experts:
            outcome = "are learned again" if self.loaded.has_model else "are left out"
            warnings.append(f"Its experts and levels are for {manifest.model}, and {outcome}.")
        upload = NewVersion(
            name,
            content,
            dataset.digest,
            warnings,
            activate,
            manifest.steers,
            false_positive_rate=manifest.false_positive_rate,
            threshold=manifest.threshold,
        )
        number = add_imported(self.uploads.store, upload, found, self.uploads.limits.max_queued_jobs)
        self.uploads.wake_worker()
        return Reference(name, number)

    def _fitting(self, archive: Archive) -> Imported:
        """Check the results that were learned on this server's models, and drop the others."""
        manifest, models = archive.manifest, self.loaded.models
        arrays = (
            archive.arrays if self.loaded.has_model and manifest.fingerprint == models.fingerprint else None
        )
        if arrays:
            model = self.loaded.reader.model
            soundness.check_arrays(arrays.detector, arrays.statistics, model)
            soundness.check_experts(manifest.experts, model)
            soundness.check_levels(
                manifest.calibration or {}, model, arrays.statistics, len(manifest.experts)
            )
        detector = archive.detector if manifest.reader_fingerprint == models.reader_fingerprint else None
        if detector:
            soundness.check_detector(detector, self.loaded.encoder.info)
        setting = None
        if detector or (arrays and not manifest.reader_fingerprint):
            held_out = {
                one.text: (one.positive, one.held_out_score, one.source == "correction")
                for one in archive.sentences
                if one.held_out_score is not None
            }
            scores = HeldOutScores(held_out, detector.background_scores.tolist() if detector else ())
            setting = settle(scores, manifest.false_positive_rate, manifest.threshold)
        return Imported(manifest, setting, detector, manifest.experts if arrays else (), arrays)

    def _sentences(self, version: Version) -> Iterator[Sentence]:
        yield from self.catalogue.each_sentence(version.id)
        if not self.catalogue.find(version.name, version.number):
            raise VersionGone
