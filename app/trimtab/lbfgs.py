"""Minimise a loss whose gradient is written out by hand, as a task that pauses between rounds."""

from collections.abc import Callable, Generator

import torch
from torch import Tensor


def minimise(
    loss_and_gradient: Callable[[Tensor], tuple[Tensor, Tensor]], position: Tensor, rounds: int
) -> Generator[float, None, Tensor]:
    """Move `position` by torch's L-BFGS, two steps to a round, until the loss stops falling.

    SciPy's cannot pause, and works only on the CPU and in double precision.
    """
    optimiser = torch.optim.LBFGS(
        [position], max_iter=2, max_eval=10, history_size=8, line_search_fn="strong_wolfe"
    )
    last: tuple[Tensor, Tensor, Tensor] | None = None

    def evaluate() -> Tensor:
        nonlocal last
        if last is None or not position.equal(last[0]):  # a round begins at the point where one ended
            last = position.clone(), *loss_and_gradient(position)
        _, loss, position.grad = last
        return loss

    before = torch.inf
    for done in range(rounds):
        yield done / rounds
        if before - (loss := float(optimiser.step(evaluate))) < 1e-4 * loss:
            break
        before = loss
    return position
