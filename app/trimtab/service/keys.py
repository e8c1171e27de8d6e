"""The API keys in force, and how many requests each has made in this minute."""

import logging
import threading
import time
from contextlib import suppress
from math import ceil
from typing import Self

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage, RedisStorage, Storage
from limits.strategies import FixedWindowRateLimiter

from trimtab.errors import DatabaseUnavailable, KeyRequired, RateLimited
from trimtab.store.keys import Key, KeyStore, digest_of
from trimtab.store.redis import Redis

log = logging.getLogger(__name__)
_READ_SECONDS = 0.2
_TRUSTED_SECONDS = 60.0  # a server that is cut off from the database would not hear of a revocation


class Keyring:
    """An in-memory copy of the API keys. Inside `with`, a thread reads them again five times a second."""

    def __init__(self, store: KeyStore) -> None:
        self.locked = False
        """Whether requests need a key. It never goes back, whatever happens to the database."""
        self.store = store
        self._keys: dict[str, Key] = {}
        self._read_at = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._main, name="keys", daemon=True)

    def __enter__(self) -> Self:
        self._read()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(timeout=5)

    def identify(self, secret: str | None) -> Key:
        """Return the key that has this secret, or raise. It raises too if the copy is over a minute old."""
        if not secret:
            raise KeyRequired("Send a key, in the header 'Authorization: Bearer KEY'.")
        if time.monotonic() - self._read_at > _TRUSTED_SECONDS:
            raise DatabaseUnavailable("Keys cannot be checked while the database is down. Try again shortly.")
        if key := self._keys.get(digest_of(secret)):
            return key
        raise KeyRequired("This key is unknown, or has been revoked.")

    def _main(self) -> None:
        while not self._stopping.wait(_READ_SECONDS):
            try:
                with suppress(DatabaseUnavailable):
                    self._read()
            except Exception:
                log.exception("The keys could not be read")
                self._stopping.wait(5)

    def _read(self) -> None:
        keys = self.store.all()
        self._keys = {key.digest: key for key in keys if not key.revoked_at}
        self._read_at = time.monotonic()
        self.locked = self.locked or bool(keys)


class Rates:
    """Limits each key's requests a minute.

    Servers share their counts through Redis. Without it, or while it is down, each counts by itself.
    """

    def __init__(self, per_minute: int, redis: Redis | None) -> None:
        self._limit = RateLimitItemPerMinute(per_minute, namespace="trimtab")
        self._own = MemoryStorage()
        self._redis = redis
        self._shared = redis and RedisStorage("redis://", redis.client.connection_pool)

    def count(self, key: Key) -> None:
        """Count one request, and raise `RateLimited` if it is past the key's limit."""
        wait = None
        if self._redis and (shared := self._shared):
            wait = self._redis.attempt(lambda: self._wait(shared, key))
        if wait is None:
            wait = self._wait(self._own, key)
        if wait:
            raise RateLimited(self._limit.amount, wait)

    def _wait(self, storage: Storage, key: Key) -> int:
        """Count one request in `storage`. Return 0 if it is allowed, or else the seconds to wait."""
        limiter, name = FixedWindowRateLimiter(storage), key.digest[:16]
        if limiter.hit(self._limit, name):
            return 0
        return min(max(ceil(limiter.get_window_stats(self._limit, name).reset_time - time.time()), 1), 60)
