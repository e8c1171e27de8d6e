"""Close what is left of a gap by weighting the sides' first tokens, and draw by those weights."""

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

_ByToken: TypeAlias = Mapping[int, float]
_SCALINGS = 20


def weigh(sides: Sequence[_ByToken], shares: Sequence[float], stuck: Collection[int]) -> dict[int, float]:
    """A weight for each first token that brings the sides to their shares, by iterative scaling.

    `sides` has each side's probability by first token. One scaling is exact if no two share a token. A side
    that is `stuck`, or has no probability, is left as it is.
    """
    weights = {token: 1.0 for side in sides for token in side}
    free = [(side, shares[at]) for at, side in enumerate(sides) if at not in stuck and any(side.values())]
    scale = sum(sum(side.values()) for side, _ in free) / sum(share for _, share in free) if free else 0
    for _ in range(_SCALINGS):
        wanted, held = Counter[int](), Counter[int]()
        for side, share in free:
            factor = scale * share / sum(weights[token] * chance for token, chance in side.items())
            wanted.update({token: factor * chance for token, chance in side.items()})
            held.update(side)
        weights |= {token: weights[token] * wanted[token] / held[token] for token in +held}
    return weights


def redraw(token: int, old: _ByToken, new: _ByToken, noise: random.Random) -> int:
    """Turn a draw from `old` into one from `new`, which has the same total, and keep it where that can be."""
    lacking = {other: new[other] - old[other] for other in old if new[other] > old[other]}
    if noise.random() * old[token] < new[token] or not lacking:
        return token
    return noise.choices(list(lacking), list(lacking.values()))[0]
