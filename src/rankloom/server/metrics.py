"""Prometheus metrics. Workers keep theirs in shared files, so that any one of them can report for all."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_SECONDS = (*(step * 10.0**power for power in range(-4, 1) for step in (1, 2.5, 5)), 10)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"rankloom_{name}", meaning, labels, registry=self._registry)

        def histogram(name: str, meaning: str, label: str) -> Histogram:
            buckets = [round(each, 6) for each in _SECONDS]
            return Histogram(f"rankloom_{name}", meaning, [label], registry=self._registry, buckets=buckets)

        # These three take their labels' values, and give the metric.
        self.requests = cache(counter("requests", "Requests answered.", "route", "status").labels)
        self.request_seconds = cache(
            histogram("request_seconds", "From a request's headers to its answer.", "route").labels
        )
        self.stage_seconds = cache(histogram("stage_seconds", "Each stage of a search.", "stage").labels)
        self.empty_searches = counter("empty_searches", "Searches that found nothing.")
        self.clicks = counter("clicks", "Clicks, carts and purchases recorded, without repeats.")
        self.log_failures = counter("log_failures", "Searches that were answered but could not be logged.")
        self.documents = Gauge(
            "rankloom_documents", "Live documents.", registry=self._registry, multiprocess_mode="mostrecent"
        )

    def text(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        everyone = CollectorRegistry()
        MultiProcessCollector(everyone)
        return generate_latest(everyone)
