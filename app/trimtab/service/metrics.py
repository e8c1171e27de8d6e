"""One server's figures, for Prometheus."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric

from trimtab.engine.writer import Writer
from trimtab.errors import DatabaseUnavailable
from trimtab.store.jobs import JobStore
from trimtab.store.records import Status
from trimtab.store.redis import Redis

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """The counters and histograms that `/metrics` shows, in a registry of their own."""

    def __init__(self, writer: Writer, jobs: JobStore, redis: Redis | None) -> None:
        self.registry = registry = CollectorRegistry()
        self.tokens = Counter("trimtab_generated_tokens", "Tokens in answers", registry=registry)
        self.first_token = Histogram(
            "trimtab_time_to_first_token_seconds",
            "From reading a request to having its first token to send",
            buckets=_SECONDS,
            registry=registry,
        )
        self._trips = Counter(
            "trimtab_guard_trips", "Times that a guard fired", ["concept"], registry=registry
        )
        self._scored = Counter(
            "trimtab_texts_scored", "Texts that were scored", ["concept"], registry=registry
        )
        self._flagged = Counter(
            "trimtab_texts_flagged", "Those that were flagged", ["concept"], registry=registry
        )
        self.dropped_decisions = Counter(
            "trimtab_decisions_dropped",
            "Decisions that could not be kept, whose requests failed",
            registry=registry,
        )
        self.requests = Histogram(
            "trimtab_request_seconds",
            "From a request's headers to the end of its answer",
            ["method", "route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        registry.register(_State(writer, jobs, redis))

    def count_trips(self, concept: str, trips: int) -> None:
        self._trips.labels(concept).inc(trips)

    def count_texts(self, concept: str, scored: int, flagged: int) -> None:
        self._scored.labels(concept).inc(scored)
        self._flagged.labels(concept).inc(flagged)


@dataclass(frozen=True, eq=False)
class _State:
    """Collects the gauges at each scrape: the engine's load, the jobs, and whether the stores answer."""

    writer: Writer
    jobs: JobStore
    redis: Redis | None

    def collect(self) -> Iterator[Metric]:
        load, redis = self.writer.status.load, self.redis
        yield GaugeMetricFamily("trimtab_batch_size", "Choices being generated", load.running)
        yield GaugeMetricFamily("trimtab_queue_depth", "Requests waiting to join the batch", load.waiting)
        yield GaugeMetricFamily("trimtab_free_cache_tokens", "Room in the cache", load.free_cache_tokens)
        jobs = GaugeMetricFamily("trimtab_jobs", "This model's, over all servers", labels=["status"])
        with suppress(DatabaseUnavailable):
            counts = self.jobs.counts()
            for status in get_args(Status):
                jobs.add_metric([status], counts.get(status, 0))
        yield jobs
        yield GaugeMetricFamily("trimtab_database_up", "1 if it answers", bool(jobs.samples))
        if redis:
            yield GaugeMetricFamily("trimtab_redis_up", "1 if it answers", redis.answers())
