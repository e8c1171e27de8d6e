"""The connection to Redis. It holds no lasting data, so everything that uses it also works without it."""

from collections.abc import Callable
from typing import TypeVar

import redis

from trimtab.errors import StartupError
from trimtab.store.breaker import Breaker

T = TypeVar("T")
_SILENCE_SECONDS = 0.5


class Redis:
    """A Redis client with short time-outs, behind a circuit breaker."""

    def __init__(self, url: str) -> None:
        try:
            self.client = redis.Redis.from_url(
                url, socket_timeout=_SILENCE_SECONDS, socket_connect_timeout=_SILENCE_SECONDS
            )
            self.client.connection_pool.make_connection()  # unconnected; it checks the URL's options
        except (ValueError, TypeError):  # the message may quote the password
            raise StartupError(
                "TRIMTAB_REDIS_URL must look like redis://:password@host:6379/0. "
                "In a password, write / as %2F, ? as %3F and # as %23."
            ) from None
        self._breaker = Breaker("Redis")

    def attempt(self, call: Callable[[], T]) -> T | None:
        """Run `call`, which uses Redis, and return its result, or None if Redis is down."""
        if not self._breaker.allows():
            return None
        try:
            result = call()
        except redis.RedisError as error:
            self._breaker.failed(error)
            return None
        self._breaker.worked()
        return result

    def answers(self) -> bool:
        return bool(self.attempt(self.client.ping))

    def close(self) -> None:
        self.client.close()
