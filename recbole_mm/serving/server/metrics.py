"""The Prometheus metrics. Every label takes its values from a fixed set, and none from a request's text."""

import os
from pathlib import Path

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from recbole_mm.serving.server import METRICS_VARIABLE

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SIZES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self.requests = Counter("recbole_mm_requests", "Answered requests", ["route", "status"], registry=registry)
        self.request_seconds = Histogram(
            "recbole_mm_request_seconds", "Time to answer a request", ["route"], buckets=_SECONDS, registry=registry
        )
        self.lists = Counter("recbole_mm_lists", "Lists, by what they were made from", ["source"], registry=registry)
        self.batch_size = Histogram(
            "recbole_mm_batch_size", "Requests that were taken together", ["queue"], buckets=_SIZES, registry=registry
        )
        self.run_switches = Counter("recbole_mm_run_switches", "Times that a worker changed runs", registry=registry)
        self.runs_refused = Counter("recbole_mm_runs_refused", "Times that a worker refused a run", registry=registry)
        self.run_problem = Gauge(
            "recbole_mm_run_problem",
            "1 while the newest run is damaged or missing",
            multiprocess_mode="livemax",
            registry=registry,
        )
        self.run_finished = Gauge(
            "recbole_mm_run_finished_timestamp_seconds",
            "When the oldest run in service was finished",
            multiprocess_mode="livemin",
            registry=registry,
        )
        self.workers_ready = Gauge(
            "recbole_mm_workers_ready", "Workers that have warmed up", multiprocess_mode="livesum", registry=registry
        )

    def text(self) -> bytes:
        """With several workers, each keeps its values in a file, and any of them can add the files up."""
        if METRICS_VARIABLE not in os.environ:
            return generate_latest(self._registry)
        for file in Path(os.environ[METRICS_VARIABLE]).glob("gauge_livesum_*.db"):
            if not psutil.pid_exists(worker := int(file.stem.rpartition("_")[2])):
                multiprocess.mark_process_dead(worker)
        combined = CollectorRegistry()
        multiprocess.MultiProcessCollector(combined)
        return generate_latest(combined)
