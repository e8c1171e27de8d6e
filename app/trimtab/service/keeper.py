"""The thread that stores decisions. A request waits for its own, and many share one commit."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from trimtab.decisions.decision import Decision
from trimtab.errors import DatabaseUnavailable, EngineStopped, Overloaded
from trimtab.store.decisions import DecisionStore

log = logging.getLogger(__name__)
_BACKLOG = 2**25  # characters that wait for one policy, of which a decision counts at least `_OVERHEAD`
_AT_ONCE = 2**20  # characters, beyond which a commit takes no further request of a policy
_OVERHEAD = 1000
_GATHER_SECONDS, _PURGE_SECONDS, _STOP_SECONDS = 0.02, 60, 10


@dataclass(frozen=True)
class _Entry:
    """One request's decisions."""

    decisions: Sequence[Decision]
    size: int
    stored: Future[None] = field(default_factory=Future)


@dataclass
class _Line:
    """The requests of one policy that wait."""

    entries: deque[_Entry] = field(default_factory=deque)
    size: int = 0


class Keeper:
    """Stores decisions, and purges those that have expired. Use it inside `with`.

    Every commit serves every policy that waits, so a flood under one slows and refuses only its own requests.
    """

    def __init__(self, store: DecisionStore) -> None:
        self._store = store
        self._changed = threading.Condition()  # the lock for the two below
        self._lines: dict[str, _Line] = {}
        self._stopping = False
        self._thread = threading.Thread(target=self._main, name="decisions", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(_STOP_SECONDS)

    def keep(self, decisions: Sequence[Decision]) -> Future[None]:
        """Queue decisions of one policy. The future is done once they are committed, or cannot be."""
        entry = _Entry(decisions, sum(_OVERHEAD + len(one.text) for one in decisions))
        entry.stored.set_running_or_notify_cancel()  # so that they are stored even if their caller leaves
        with self._changed:
            if self._stopping:
                raise EngineStopped("The server is shutting down.")
            line = self._lines.setdefault(policy := decisions[0].policy, _Line())
            if line.size >= _BACKLOG:
                raise Overloaded(f"The decisions of {policy} come faster than they can be stored. Slow down.")
            line.entries.append(entry)
            line.size += entry.size
            self._changed.notify()
        return entry.stored

    def _main(self) -> None:
        purge_at, crowded = 0.0, False
        while (batch := self._next_batch(purge_at, crowded)) or not self._stopping:
            self._write(batch)
            crowded = len(batch) > 1
            if time.monotonic() >= purge_at:
                purge_at = 0 if self._purge() else time.monotonic() + _PURGE_SECONDS

    def _next_batch(self, until: float, crowded: bool) -> list[_Entry]:
        """Only in a crowd does it wait for more, so a lone caller pays for the commit alone."""
        with self._changed:
            self._changed.wait_for(lambda: self._lines or self._stopping, until - time.monotonic())
            has_room = all(line.size < _AT_ONCE for line in self._lines.values())
        if crowded and has_room:
            time.sleep(_GATHER_SECONDS)
        batch = []
        with self._changed:
            for line in self._lines.values():
                left = max(line.size - _AT_ONCE, 0)
                while line.size > left:
                    batch.append(line.entries.popleft())
                    line.size -= batch[-1].size
            self._lines = {policy: line for policy, line in self._lines.items() if line.entries}
        return batch

    def _write(self, batch: Sequence[_Entry]) -> None:
        try:
            if batch:
                self._store.add([one for entry in batch for one in entry.decisions])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, DatabaseUnavailable):  # it fails only its own request
                for entry in batch:
                    self._write([entry])
                return
            for entry in batch:
                entry.stored.set_exception(error)
        else:
            for entry in batch:
                entry.stored.set_result(None)

    def _purge(self) -> bool:
        """Return whether there may be more to purge."""
        try:
            with suppress(DatabaseUnavailable):
                return self._store.purge()
        except Exception:
            log.exception("Expired decisions could not be purged, and will be tried again")
        return False
