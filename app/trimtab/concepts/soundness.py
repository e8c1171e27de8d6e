"""Check that a file's experts, statistics and levels could have been learned on the served model."""

import math
from collections.abc import Sequence
from typing import get_args

from trimtab.experts.ranking import Expert
from trimtab.model.info import ModelInfo
from trimtab.steering.levels import Calibration
from trimtab.steering.methods import MODES, Level, Mode
from trimtab.steering.statistics import Statistics
from trimtab.tensor_checks import check_sound, check_tensors


def check_statistics(statistics: Statistics, model: ModelInfo) -> None:
    blocks, width = len(model.stream.outputs), model.stream.width
    optional = {
        "word_difference": (blocks, width),
        "word_push": (width,),
        "own_text": (3, blocks, width),
        "own_push": (width,),
    }
    shapes = {name: shape if vars(statistics)[name].numel() else (0,) for name, shape in optional.items()}
    check_tensors(vars(statistics), dict.fromkeys(vars(statistics), (2, blocks, width)) | shapes)
    positive = (statistics.negative_variance > 0).all() and (statistics.gates[2] > 0).all()
    check_sound(
        "statistics", bool(positive) and statistics.has_words == bool(statistics.word_difference.numel())
    )


def check_experts(experts: Sequence[Expert], model: ModelInfo) -> None:
    check_sound("experts", len({(one.layer, one.unit) for one in experts}) == len(experts) > 0)
    for rank, one in enumerate(experts, start=1):
        site = model.units.by_name.get(one.layer)
        exists = site is not None and 0 <= one.unit < site.units.stop - site.units.start
        check_sound(
            "experts", exists and one.rank == rank and math.isfinite(one.ap + one.auroc + one.on_mean)
        )


def check_levels(calibration: Calibration, model: ModelInfo, statistics: Statistics, experts: int) -> None:
    check_sound("levels", calibration.keys() == set(get_args(Mode) if model.can_generate else ()))
    for mode, curve in calibration.items():
        check_sound("levels", curve.levels.keys() == set(get_args(Level)))
        check_sound("levels", curve.chosen.keys() == curve.levels.keys())
        own = [(curve.method, strength, None) for strength in curve.levels.values()]
        for method, strength, k in (
            *own,
            *((one.method, one.strength, one.k) for one in curve.chosen.values()),
        ):
            check_sound("levels", mode in MODES[method] and 0 <= strength <= 100)
            check_sound("levels", 0 < (k or 0) <= experts if method == "experts" else k is None)
            check_sound("levels", method != "words" or statistics.has_words)
