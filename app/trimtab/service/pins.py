"""What would get a pinned key round its policy, though it names no other and adds nothing to it."""

from trimtab.engine.generation import Options
from trimtab.errors import KeyIsPinned
from trimtab.store.records import Policy

_NARROWEST, _FEWEST_CANDIDATES = 0.5, 10


def refusal(pinned: str, why: str) -> KeyIsPinned:
    return KeyIsPinned(f"This key is pinned to the policy {pinned}. {why}")


def check_sampling(policy: Policy, options: Options, pinned: str | None) -> None:
    if pinned and policy.guards and options.stop and options.logprobs is not None:
        raise refusal(
            pinned,
            "It cannot have both logprobs and stop: no guard checks the part of a token that is cut off.",
        )
    sampling = options.sampling
    narrow = min(sampling.temperature, sampling.top_p) < _NARROWEST or 0 < sampling.top_k < _FEWEST_CANDIDATES
    if pinned and policy.balance is not None and narrow:
        raise refusal(
            pinned,
            f"Its balance needs room to draw: a temperature and top_p of at least {_NARROWEST}, "
            f"and a top_k of 0 or at least {_FEWEST_CANDIDATES}.",
        )


def check_probabilities(policy: Policy, pinned: str | None) -> None:
    if pinned and (policy.guards or policy.balance is not None):
        raise refusal(pinned, "Probabilities would show what its guards and balance keep back.")
