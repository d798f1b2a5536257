"""The engine on CUDA: host arrays beside the bus, and tensors on the card beside eager torch."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import lossd
from benchmarks import workloads
from benchmarks.harness import CannotRun, Comparison, Faster, Within, compare
from lossd_service.engine.kernels.definition import TorchKernel
from lossd_service.operations import Operations
from lossd_service.settings import Settings

_SHAPES = (500_000, 100), (200_000, 1_000), (8_192, 50_257)
_MOST_DENSE_CLASSES = 1_000


def comparisons() -> Iterator[Comparison]:
    if not torch.cuda.is_available():
        raise CannotRun(f"torch {torch.__version__} finds no CUDA GPU.")
    for rows, classes in _SHAPES:
        yield from on_device(torch.device("cuda", 0), rows, classes)


def on_device(
    device: torch.device, rows: int, classes: int, rounds: int = 9
) -> Iterator[Comparison]:
    """Any device will do, so that the tests can run this without a GPU."""
    on_host, host_labels = map(torch.from_numpy, workloads.predictions(rows, classes))
    logits, labels = on_host.to(device, copy=True), host_labels.to(device)
    pinned = on_host.pin_memory() if device.type == "cuda" else on_host
    shape = f"{rows:,} × {classes:,}"

    operations = Operations(Settings(), temporary=True, kernel=TorchKernel(device))
    with lossd.Client(transport=operations) as client:
        ours = partial(client.score, on_host, host_labels)
        eager = partial(workloads.eager_cross_entropy, logits, labels)
        np.testing.assert_allclose(ours().loss, eager(), rtol=1e-4)
        yield compare(
            f"cross-entropy of a host array, {shape}",
            ours,
            "a copy from pinned memory",
            partial(logits.copy_, pinned),  # blocks until the copy is done
            Within(1.25),
            rounds=rounds,
        )

        cases = [("cross-entropy", None, eager, None)]
        if classes <= _MOST_DENSE_CLASSES:
            matrix = workloads.dense_similarity(classes)
            client.similarities.from_matrix("dense", matrix)
            on_card = torch.from_numpy(matrix).to(device)
            eager = partial(workloads.eager_simloss, logits, labels, on_card)
            cases.append(("SimLoss", "dense", eager, Faster(2)))
        for loss, similarity, eager, target in cases:
            ours = partial(client.score, logits, labels, similarity=similarity)
            np.testing.assert_allclose(ours().loss, eager(), rtol=1e-4)
            work = f"{loss} of a tensor on the card, {shape}"
            yield compare(work, ours, "eager torch", eager, target, rounds=rounds)
