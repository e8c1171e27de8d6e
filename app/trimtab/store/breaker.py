"""A circuit breaker, so that callers do not all wait for a service that has just failed to answer."""

import logging
import math
import threading
import time

log = logging.getLogger(__name__)
_REST_SECONDS = 1.0
_TRY_SECONDS = 10.0  # longer than any time-out that a try runs into


class Breaker:
    """A circuit breaker for one service.

    While the service is down, one caller at a time tries it, and the others are refused at once.
    """

    def __init__(self, service: str) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._next_try: float | None = None
        self._failed_at = -math.inf

    def allows(self) -> bool:
        """Return whether the caller may try the service. If so, it must then call `worked` or `failed`."""
        with self._lock:
            if self._next_try is None:
                return True
            if due := time.monotonic() >= self._next_try:
                self._next_try = time.monotonic() + _TRY_SECONDS
            return due

    def worked(self) -> None:
        with self._lock:
            if self._next_try is not None:
                log.info("%s answers again", self._service)
            self._next_try = None

    def failed(self, cause: object) -> None:
        with self._lock:
            if self._next_try is None:
                log.warning("%s does not answer: %s", self._service, cause)
            self._failed_at = time.monotonic()
            self._next_try = self._failed_at + _REST_SECONDS

    def failed_within(self, seconds: float) -> bool:
        return time.monotonic() - self._failed_at < seconds
