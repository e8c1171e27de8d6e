"""Export a version as one file, and import such a file, to move a concept between servers."""

from dataclasses import dataclass, replace
from typing import Any

from trimtab.concepts import soundness
from trimtab.detection.kinds.protocol import Recipe
from trimtab.detection.measures.lineage import HeldOutScores, settle
from trimtab.errors import InvalidRequest, OtherModel, UnreadableFile
from trimtab.references import Reference
from trimtab.service.library import again_if_deleted, check_ready, check_usable, find
from trimtab.service.loading import Loaded
from trimtab.service.uploads import Uploads
from trimtab.steering.control_vector import control_vector
from trimtab.store.archive import FORMAT, Archive, Manifest, Unpacker
from trimtab.store.catalogue import Catalogue
from trimtab.store.imports import Imported, add_imported
from trimtab.store.paging import Paging
from trimtab.store.records import Version
from trimtab.store.tensor_store import TensorStore
from trimtab.store.uploads import NewVersion


@dataclass(frozen=True)
class Exports:
    """The operations behind `/concepts/{name}/export` and `/concepts/import`."""

    catalogue: Catalogue
    tensors: TensorStore
    uploads: Uploads
    unpacker: Unpacker
    loaded: Loaded

    @again_if_deleted
    def export(self, reference: Reference) -> tuple[Version, bytes]:
        version = find(self.catalogue, reference)
        check_ready(version, "detector")
        check_ready(version, "tuning")
        check_ready(version, "levels" if version.steers else "detector")
        experts = self.catalogue.experts(version.id, Paging()).items
        own: dict[str, Any] = {
            "format": FORMAT,
            "experts": experts,
            **vars(self.catalogue.recipe(version.id)),
        }
        fields = {
            name: own[name] if name in own else getattr(version, name) for name in Manifest.model_fields
        }
        archive = Archive(
            Manifest.model_construct(**fields),
            self.catalogue.each_sentence(version.id),
            self.tensors.detector(version.id),
            self.tensors.statistics(version.id) if version.learned else None,
        )
        return version, archive.pack()

    @again_if_deleted
    def control_vector(self, reference: Reference) -> tuple[Version, bytes]:
        model, version = self.loaded.inspector.model, find(self.catalogue, reference)
        if not model.is_causal or len(model.stream.outputs) < 2:
            detail = f"format: gguf is for a decoder of two blocks or more, and {model.name} is not one."
            raise InvalidRequest(detail, field="format")
        check_usable(version, self.loaded.models, "levels")
        return version, control_vector(model, self.tensors.statistics(version.id))

    def add(self, archive: Archive, name: str, activate: bool) -> Reference:
        """Store a file's version as a concept's next. What other models learned is learned again."""
        manifest, found = archive.manifest, self._fitting(archive)
        recipe = Recipe(manifest.kind, manifest.config)
        own = [one for one in archive.sentences if one.source != "model"]
        labelled = [(one.text, one.positive, one.source) for one in own]
        if len({one.text for one in own}) < len(own):
            raise UnreadableFile("The file is damaged: it has a sentence twice.")
        builder = replace(self.uploads.builder_for(recipe), ranks_all_corrections=False)
        dataset = builder.build((), None, base=labelled, steering=manifest.steers)
        if found.experts:
            content = list(archive.sentences)
        else:  # this model ranks its own sample, against stand-ins of its own
            content = [replace(one, used=one.text in dataset.used) for one in own]
        warnings = self.uploads.replacing(name, len(own)) if activate else []
        if not found.setting:
            content = [replace(one, held_out_score=None) for one in content]
            warnings.append(
                f"Its detector was made with {manifest.reader} and perhaps a classifier, which differ here. "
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
            dataset.steering,
            false_positive_rate=manifest.false_positive_rate,
            threshold=manifest.threshold,
            recipe=recipe,
            prevalence=manifest.prevalence,
            tune=bool(manifest.tuning),
        )
        number = add_imported(self.uploads.store, upload, found, self.uploads.limits.max_queued_jobs)
        self.uploads.wake_worker()
        return Reference(name, number)

    def _fitting(self, archive: Archive) -> Imported:
        """Check the results that were learned on this server's models, and drop the others."""
        manifest, models = archive.manifest, self.loaded.models
        if not (kind := self.uploads.kinds.get(manifest.kind)):
            raise UnreadableFile(f"Its kind is {manifest.kind[:100]!a}, which this Trimtab does not have.")
        kind.validate(manifest.config)
        fits = self.loaded.has_model and manifest.fingerprint == models.fingerprint
        if statistics := archive.statistics if fits else None:
            model = self.loaded.inspector.model
            soundness.check_statistics(statistics, model)
            soundness.check_experts(manifest.experts, model)
            soundness.check_levels(manifest.calibration or {}, model, statistics, len(manifest.experts))
        detector = archive.detector if manifest.reader_fingerprint == models.reader_fingerprint else None
        setting = None
        try:
            if detector is not None:
                kind.load(manifest.config, detector)
        except OtherModel:
            detector = None
        if detector is not None:
            scored = (((one.text, one.positive, one.source), one.held_out_score) for one in archive.sentences)
            scores = HeldOutScores.of(scored, detector)
            setting = settle(scores, manifest.false_positive_rate, manifest.threshold)
        return Imported(manifest, setting, detector, manifest.experts if statistics else (), statistics)
