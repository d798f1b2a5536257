"""The figures at /metrics."""

from functools import partial

import torch
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    generate_latest,
)

from lossd_service.gate.admission import Admission, Lane
from lossd_service.operations import Operations
from lossd_service.readers.spool import DiskQuota

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 300)


class Metrics:
    def __init__(self, operations: Operations, admission: Admission, quota: DiskQuota) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter = partial(Counter, namespace="lossd", registry=registry)
        gauge = partial(Gauge, namespace="lossd", registry=registry)
        by = ["door", "operation"]
        self._requests = counter("requests", "Requests ended.", [*by, "status"])
        self._rows = counter("rows", "Rows scored.", by)
        self._bytes = counter("received_bytes", "Bytes of request bodies.", by)
        self._seconds = Histogram(
            "lossd_request_seconds", "From arrival to end.", by, registry=registry, buckets=_SECONDS
        )

        queued = gauge("queued_requests", "Requests waiting to be admitted.", ["lane"])
        running = gauge("running_requests", "Requests admitted.", ["lane"])
        for lane in (admission.small, admission.large):
            _watch(lane, queued, running)

        device = operations.backend.device
        readings = {
            ("admitted_bytes", "Of the memory budget, the part in use."): lambda: admission.used,
            ("budget_bytes", "The memory budget."): lambda: admission.small.ceiling,
            ("spooled_bytes", "Disk in use for uploads and results."): lambda: quota.used,
            ("cached_bytes", "Registry entries held."): lambda: operations.catalogue.cache.nbytes,
            ("device_memory_bytes", "GPU memory that torch holds; 0 on a CPU."): lambda: (
                torch.cuda.memory_reserved(device) if device.type == "cuda" else 0
            ),
        }
        for (name, description), read in readings.items():
            gauge(name, description).set_function(read)
        model = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
        about = Info("lossd_device", "Where scores are read.", registry=registry)
        about.info({"device": str(device), "model": model})

    def record(
        self, door: str, operation: str, status: str, seconds: float, rows: int, nbytes: int
    ) -> None:
        self._requests.labels(door, operation, status).inc()
        self._seconds.labels(door, operation).observe(seconds)
        self._rows.labels(door, operation).inc(rows)
        self._bytes.labels(door, operation).inc(nbytes)

    def as_text(self) -> bytes:
        return generate_latest(self._registry)


def _watch(lane: Lane, queued: Gauge, running: Gauge) -> None:
    queued.labels(lane.name).set_function(lambda: len(lane.waiting))
    running.labels(lane.name).set_function(lambda: lane.running)
