"""`evaluate`, embedded and through HTTP, beside torchmetrics computing a small part of it."""

import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torchmetrics.functional import classification as peer

import lossd
import lossd_service
from benchmarks import workloads
from benchmarks.harness import Comparison, Faster, compare
from tests.servers import Server

_PEER = "torchmetrics: top-1, top-5, macro F1, ECE, the confusion matrix and the loss"


def comparisons() -> Iterator[Comparison]:
    with lossd_service.embedded(device="cpu") as client:
        for rows, classes in (1_000_000, 10), (200_000, 100), (50_000, 1_000):
            yield _compare(client, "embedded", rows, classes, Faster(10))
        yield _auroc(client)
        yield _slices(client)
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        lossd.Client(server.url) as client,
    ):
        yield _compare(client, "HTTP", 50_000, 1_000, Faster(5))


def _compare(client: lossd.Client, way: str, rows: int, classes: int, target: Faster) -> Comparison:
    logits, labels = workloads.predictions(rows, classes)
    logits[np.arange(rows), labels] += 3 * np.sqrt(2 * np.log(classes))  # right about half the time
    arrays = torch.from_numpy(logits), torch.from_numpy(labels)
    ours, theirs = partial(client.evaluate, *arrays), partial(_torchmetrics, *arrays)
    found, expected = ours().metrics, theirs()
    # The peer sums in float32.
    np.testing.assert_allclose([found[name] for name in expected], [*expected.values()], atol=2e-3)
    work = f"`client.evaluate`, {rows:,} × {classes:,}, {way}"
    return compare(work, ours, _PEER, theirs, target, rounds=3, warm_up=False)


def _auroc(client: lossd.Client) -> Comparison:
    logits, labels = map(torch.from_numpy, workloads.predictions(10_007, 1021))
    ours = partial(client.evaluate, logits, labels, auroc=True)
    theirs = partial(peer.multiclass_auroc, logits, labels, 1021)
    np.testing.assert_allclose(ours().metrics["auroc"], theirs(), atol=2e-3)
    work = "`client.evaluate(auroc=True)`, 10,007 × 1,021, embedded"
    return compare(work, ours, "torchmetrics: AUROC", theirs, Faster(2), rounds=1, warm_up=False)


def _slices(client: lossd.Client) -> Comparison:
    logits, labels = map(torch.from_numpy, workloads.predictions(200_000, 13))
    users = torch.arange(len(labels)) % 1000
    return compare(
        "`client.evaluate` with 1,000 slices, 200,000 × 13, embedded",
        partial(client.evaluate, logits, labels, slices={"user": users}),
        f"{_PEER}, for each slice",
        lambda: [_torchmetrics(logits[user::1000], labels[user::1000]) for user in range(1000)],
        Faster(2),
        rounds=5,
        warm_up=False,
    )


def _torchmetrics(logits: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
    task = logits, labels, logits.shape[1]
    peer.multiclass_confusion_matrix(*task)
    return {
        "accuracy": peer.multiclass_accuracy(*task, average="micro").item(),
        "top5_accuracy": peer.multiclass_accuracy(*task, average="micro", top_k=5).item(),
        "macro_f1": peer.multiclass_f1_score(*task, average="macro").item(),
        "ece": peer.multiclass_calibration_error(*task).item(),
        "cross_entropy": workloads.eager_cross_entropy(logits, labels),
    }
