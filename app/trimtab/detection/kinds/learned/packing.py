"""A detector as the named tensors that are stored and exported."""

import torch
from torch import Tensor

from trimtab.detection.addends import Addend, Classifying, Tuned
from trimtab.detection.heads import Head
from trimtab.detection.kinds.learned.detector import Detector
from trimtab.detection.kinds.learned.features import BUCKETS
from trimtab.detection.kinds.protocol import Tensors, Tools
from trimtab.detection.measures.lineage import background_scores
from trimtab.engine.reader import Classifier
from trimtab.errors import InvalidRequest, OtherModel
from trimtab.tensor_checks import check_sound, check_tensors

SCREENED = "screened"
"""A detector that has a tensor of this name may put a screen before its classifier."""
_OF_VIEWS = ("centre", "spread", "weights")


def signature(classifier: Classifier) -> dict[str, Tensor]:
    """The tensor that says which classifier a detector was made with."""
    written = f"{classifier.fingerprint} {classifier.name}".encode()
    return {"classifier": torch.tensor(list(written), dtype=torch.uint8)}


def signed(tensors: Tensors, tools: Tools) -> Classifier:
    """The classifier of a `signature`, if this server has those very weights."""
    check_sound("classifier", "classifier" in tensors)
    fingerprint, _, name = (
        tensors["classifier"].byte().numpy().tobytes().decode(errors="replace").partition(" ")
    )
    try:
        if (classifier := tools.classifiers[name]).fingerprint == fingerprint:
            return classifier
        cause = f"The weights of {name} have changed since this detector was made."
    except InvalidRequest as error:
        cause = str(error)
    raise OtherModel(f"{cause} To learn the concept again, POST /concepts with itself as its base.")


def unpacked(tensors: Tensors, tools: Tools, pardons_quotes: bool = False) -> Detector:
    reader, scores, addends = tools.reader.info, background_scores(tensors), list[Addend]()
    own, borrowed, tuned = (_under(tensors, prefix) for prefix in ("", "classifier", "tuned"))
    screened = own.pop(SCREENED, None) is not None
    if own.pop("classifier", None) is not None:
        classifier = signed(tensors, tools)
        _check(borrowed, classifier.view_shape, output_weights=(len(classifier.labels),))
        screen = tools.screen(classifier) if screened else None
        addends.append(
            Addend(Classifying(classifier), borrowed.pop("output_weights"), Head(**borrowed), screen)
        )
    if tuned:
        check_tensors(
            {name: one.float() for name, one in tuned.items()}, {**tools.tuner.shapes, "output_weights": (1,)}
        )
        addends.append(
            Addend(output_weights=tuned.pop("output_weights"), source=Tuned(tools.tuner.load(tuned)))
        )
    _check(
        own,
        (len(reader.depths) + 1, reader.width),
        ngram_weights=(BUCKETS,),
        bias=(1,),
        background_scores=(len(scores),),
    )
    check_sound("detector", all(0 <= one <= 1 for one in scores))
    head = Head(*(own[name] for name in _OF_VIEWS))
    return Detector(head, own["ngram_weights"], own["bias"], addends, pardons_quotes)


def _under(tensors: Tensors, prefix: str) -> dict[str, Tensor]:
    """The tensors whose names are `prefix/name`."""
    split = ((name.rpartition("/"), one) for name, one in tensors.items())
    return {name: one for (its, _, name), one in split if its == prefix}


def _check(tensors: Tensors, views: tuple[int, int], **others: tuple[int, ...]) -> None:
    check_tensors(tensors, {**dict.fromkeys(_OF_VIEWS, views), **others})
    check_sound("detector", bool((tensors["spread"] > 0).all()))
