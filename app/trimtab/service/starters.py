"""Give a server the starters that it lacks, and newer ones for those that its owner has not changed."""

import sys
from dataclasses import replace

from trimtab.concepts.starters import (
    ABUSE,
    GUARDED,
    MODERATION,
    STARTERS,
    STEERING,
    THRESHOLDS,
    starter_sentences,
)
from trimtab.detection.classifiers import Classifiers
from trimtab.detection.kinds.learned.kind import PARDON_QUOTES
from trimtab.detection.kinds.learned.packing import SCREENED
from trimtab.detection.kinds.protocol import Recipe
from trimtab.guards.specs import GuardSpec
from trimtab.references import Reference
from trimtab.service.uploads import Uploads
from trimtab.store.uploads import NewVersion


def add_starters(uploads: Uploads, classifiers: Classifiers) -> None:
    known, added = set(uploads.concepts.store.names_ever()), []
    cuts = dict[str, bool]()
    for name in STARTERS:
        if not (recipe := _recipe(name, classifiers)):
            continue
        builder = replace(uploads.builder_for(recipe), max_sentences=sys.maxsize, known_cuts=cuts)
        dataset = builder.build(*starter_sentences(name), "starter", steering=name in STEERING)
        if uploads.concepts.store.wants_starter(name, dataset.digest, recipe):
            version = NewVersion(
                name, dataset, dataset.digest, [], True, dataset.steering, threshold=THRESHOLDS.get(name)
            )
            added.append(replace(version, ticket=0, recipe=recipe, threshold_is_own=True))
    for version in added:
        uploads.store.add([version], max_queued=None)
    uploads.wake_worker()
    if new := [one.name for one in added if one.name in ABUSE and one.name not in known]:
        guards = [
            GuardSpec(Reference(name, None), None, action="block" if name in GUARDED else "report")
            for name in new
        ]
        uploads.policies.add_starter_guards(MODERATION, guards, is_new=not known & set(GUARDED))


def _recipe(name: str, classifiers: Classifiers) -> Recipe | None:
    """None for a label that the base classifier does not have."""
    if not (starter := ABUSE.get(name)):
        return Recipe()
    if not starter.label:
        return Recipe(config={PARDON_QUOTES: True} if starter.pardons_quotes else None)
    if classifiers.base and starter.label in classifiers[classifiers.base].labels:
        return Recipe("classifier", {"model": classifiers.base, "label": starter.label, SCREENED: True})
    return None
