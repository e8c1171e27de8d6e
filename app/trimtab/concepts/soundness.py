"""Check that results from a file have the shapes and ranges that the models here would have given them."""

import math
from collections.abc import Mapping, Sequence
from typing import get_args

import torch

from trimtab.detection.detector import Detector
from trimtab.detection.features import BUCKETS
from trimtab.detection.token_level.detector import TokenDetectors
from trimtab.errors import UnreadableFile
from trimtab.experts.ranking import Expert
from trimtab.model.info import EncoderInfo, ModelInfo
from trimtab.steering.levels import Calibration
from trimtab.steering.methods import MODES, Level, Mode
from trimtab.steering.statistics import Statistics


def check_detector(detector: Detector, reader: EncoderInfo) -> None:
    views, scores = (len(reader.depths) + 1, reader.width), detector.background_scores
    shapes = {"ngram_weights": (BUCKETS,), "bias": (1,), "background_scores": (scores.numel(),)}
    _check_tensors(detector, shapes, views, doubles=["background_scores"])
    _check("detector", bool((detector.spread > 0).all() and ((scores >= 0) & (scores <= 1)).all()))


def check_arrays(detector: TokenDetectors, statistics: Statistics, model: ModelInfo) -> None:
    width = model.stream.width
    shapes = {"weights": (1, 2, 2 * width), "biases": (1, 2)}
    _check_tensors(detector, shapes, (1,), doubles=["negative_mean", "negative_std"])
    absent = not (model.can_generate or statistics.difference.numel())  # as in an encoder's older versions
    blocks, worded = len(model.stream.outputs), statistics.has_words and not absent
    words = {"word_difference": (blocks, width) if worded else (0,), "word_push": (width if worded else 0,)}
    _check_tensors(statistics, words, (0,) if absent else (2, blocks, width))
    _check("statistics", bool((statistics.negative_variance > 0).all()))


def check_experts(experts: Sequence[Expert], model: ModelInfo) -> None:
    _check("experts", len({(one.layer, one.unit) for one in experts}) == len(experts) > 0)
    for rank, one in enumerate(experts, start=1):
        site = model.units.by_name.get(one.layer)
        exists = site is not None and 0 <= one.unit < site.units.stop - site.units.start
        _check("experts", exists and one.rank == rank and math.isfinite(one.ap + one.auroc + one.on_mean))


def check_levels(calibration: Calibration, model: ModelInfo, statistics: Statistics, experts: int) -> None:
    _check("levels", calibration.keys() == set(get_args(Mode) if model.can_generate else ()))
    for mode, curve in calibration.items():
        _check("levels", curve.levels.keys() == set(get_args(Level)))
        _check("levels", curve.chosen.keys() in (set(), curve.levels.keys()))
        own = [(curve.method, strength, None) for strength in curve.levels.values()]
        for method, strength, k in (*own, *map(curve.setting, curve.levels)):
            _check("levels", mode in MODES[method] and 0 <= strength <= 100)
            _check("levels", 0 < (k or 0) <= experts if method == "experts" else k is None)
            _check("levels", method != "words" or statistics.has_words)


def _check_tensors(
    tensors: object,
    shapes: Mapping[str, tuple[int, ...]],
    otherwise: tuple[int, ...],
    doubles: Sequence[str] = (),
) -> None:
    for name, tensor in vars(tensors).items():
        types = (torch.float32, torch.float64) if name in doubles else (torch.float32,)
        fits = tensor.shape == shapes.get(name, otherwise) and tensor.dtype in types
        _check(f"tensor {name}", fits and bool(tensor.isfinite().all()))


def _check(what: str, sound: bool) -> None:
    if not sound:
        raise UnreadableFile(f"The file is damaged: its {what} cannot be from the model that it names.")
