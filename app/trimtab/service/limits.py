"""Refuse a request that is past a limit, before any work is spent on it."""

from trimtab.errors import LimitExceeded


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise LimitExceeded(f"{what}: {count} is past the limit of {limit}.", limit=limit)
