"""The thread that stores decisions, so that no request waits for the database or fails with it."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Self

from trimtab.decisions.decision import Decision, Undecided
from trimtab.errors import DatabaseUnavailable
from trimtab.store.decisions import DecisionStore

log = logging.getLogger(__name__)
_BACKLOG = 2**25  # characters, of which a decision counts at least `_OVERHEAD`
_OVERHEAD = 1000
_AT_ONCE = 500
_GATHER_SECONDS, _RETRY_SECONDS, _PURGE_SECONDS, _FLUSH_SECONDS = 0.2, 1, 60, 10


class Keeper:
    """Stores decisions in batches, and purges those that have expired. Use it inside `with`.

    While the database is away they wait in memory. Once too many do, new ones are dropped and counted.
    """

    def __init__(self, store: DecisionStore, count_dropped: Callable[[int], None]) -> None:
        self._store = store
        self._count_dropped = count_dropped
        self._changed = threading.Condition()  # the lock for the fields below
        self._waiting: deque[Decision | Undecided] = deque()
        self._size = self._done = self._awaited = 0
        self._stopping = self._held_up = False
        self._thread = threading.Thread(target=self._main, name="decisions", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        self._thread.join(_FLUSH_SECONDS)

    def keep(self, decisions: Iterable[Decision | Undecided]) -> None:
        with self._changed:
            for one in decisions:
                if self._size < _BACKLOG:
                    self._waiting.append(one)
                    self._size += _size(one)
                else:
                    self._count_dropped(1)
            self._changed.notify_all()

    def flush(self) -> None:
        """Wait until the decisions so far are stored, so that a caller can use the id that it just got."""
        with self._changed:
            self._awaited = awaited = self._done + len(self._waiting)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._done >= awaited or self._held_up, _FLUSH_SECONDS)

    def _main(self) -> None:
        purge_at = 0.0
        while (batch := self._next_batch(purge_at)) or not self._stopping:
            try:
                if batch:
                    self._write(batch)
                if time.monotonic() >= purge_at:
                    purge_at = time.monotonic() + _PURGE_SECONDS
                    if self._store.purge():  # there may be more
                        purge_at = 0
            except DatabaseUnavailable:
                with self._changed:
                    self._held_up = bool(self._waiting)
                    self._changed.notify_all()
                    if self._changed.wait_for(lambda: self._stopping, _RETRY_SECONDS):
                        return
            except Exception:
                log.exception("Expired decisions could not be purged, and will be tried again")

    def _next_batch(self, until: float) -> list[Decision | Undecided]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._stopping, until - time.monotonic())
            self._changed.wait_for(self._is_urgent, _GATHER_SECONDS)
            return list(islice(self._waiting, _AT_ONCE))

    def _is_urgent(self) -> bool:
        return self._stopping or self._awaited > self._done or not 0 < len(self._waiting) < _AT_ONCE

    def _write(self, batch: list[Decision | Undecided]) -> None:
        if self._held_up:
            self._store.database.check()  # or the batch would be scored in vain
        made = asyncio.run(self._decided(batch))
        try:
            self._store.add(made)
        except DatabaseUnavailable:
            raise
        except Exception:
            log.exception("%d decisions could not be stored", len(made))
            self._count_dropped(len(made))
        with self._changed:
            self._size -= sum(_size(self._waiting.popleft()) for _ in batch)
            self._done, self._held_up = self._done + len(batch), False
            self._changed.notify_all()

    async def _decided(self, batch: list[Decision | Undecided]) -> list[Decision]:
        made = []
        for one in batch:
            try:
                made.append(await one.decide() if isinstance(one, Undecided) else one)
            except Exception as error:
                log.warning("A decision could not be scored (%s), and is dropped", type(error).__name__)
                self._count_dropped(1)
        return made


def _size(one: Decision | Undecided) -> int:
    """An undecided one also holds its request's detectors."""
    if isinstance(one, Decision):
        return _OVERHEAD + len(one.text)
    return _OVERHEAD * 20 * len(one.keeping.guards) + sum(map(len, one.texts.values()))
