"""Bring what earlier releases wrote into today's form.

A stored row and an exported file need the same steps.
"""

import json
from typing import Any

import numpy as np
from safetensors.numpy import load, save

_RENAMED = {
    "calm_mean": "negative_mean",
    "calm_variance": "negative_variance",
    "telling": "weighted_difference",
}


def upgraded_statistics(blob: bytes) -> bytes | None:
    """Give the tensors their fields' names. An encoder's could be empty, and are then gathered again."""
    tensors = {_RENAMED.get(name, name): one for name, one in load(blob).items()}
    sound = tensors["difference"].size and not any(np.isnan(one).any() for one in tensors.values())
    return save(tensors) if sound else None


def upgrade_calibration(calibration: dict[str, Any] | None) -> None:
    """A curve that had tried one method did not say what each level applies."""
    for curve in (calibration or {}).values():
        if not curve.get("chosen"):
            tried, rates = [
                [point[name] for point in curve["points"]] for name in ("strength", "concept_rate")
            ]
            curve["chosen"] = {
                level: {
                    "method": curve["method"],
                    "strength": strength,
                    "k": None,
                    "concept_rate": round(float(np.interp(strength, tried, rates)), 3),
                }
                for level, strength in curve["levels"].items()
            }


def upgraded_export(entries: dict[str, bytes]) -> dict[str, bytes]:
    """Turn the entries of an export of format 1 or 2 into those of format 3."""
    manifest = json.loads(entries["concept.json"]) | {"kind": "learned", "config": None}
    if not manifest["reader_fingerprint"]:  # its detector read with the served model, and is learned again
        counts = {"detector_positives": 0, "detector_negatives": 0}
        manifest |= {"reader": manifest["model"], "reader_fingerprint": "", **counts}
    upgrade_calibration(manifest["calibration"])
    statistics = manifest["calibration"] is not None and upgraded_statistics(
        entries["statistics.safetensors"]
    )
    if not statistics:
        manifest["calibration"] = None
    return entries | {
        "concept.json": json.dumps(manifest).encode(),
        "statistics.safetensors": statistics or b"",
    }
