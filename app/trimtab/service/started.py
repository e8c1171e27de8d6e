"""A generation that the engine has accepted, as a route sees it."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from trimtab.engine.generation import Delta, Generation
from trimtab.experts.detection.guard import Guard
from trimtab.experts.detection.watch import Watched
from trimtab.experts.interventions import Explicit
from trimtab.parity.balance import Balancer
from trimtab.service.metrics import Metrics


@dataclass(frozen=True)
class Started:
    """With what was applied to it. The caller closes it."""

    generation: Generation
    interventions: list[Explicit]
    watched: list[Watched]
    guards: list[Guard]
    """One for each choice, or none. A guard's trips are final once its choice has finished."""
    balancer: Balancer | None
    metrics: Metrics
    asked_at: float

    async def deltas(self) -> AsyncIterator[Delta]:
        first = True
        async for delta in self.generation:
            if first:
                self.metrics.first_token.observe(time.monotonic() - self.asked_at)
                first = False
            self.metrics.tokens.inc(delta.token is not None)
            yield delta

    def close(self) -> None:
        self.generation.close()
        for index, watched in enumerate(self.watched):
            self.metrics.trips.labels(watched.name).inc(sum(guard.trips[index] for guard in self.guards))
