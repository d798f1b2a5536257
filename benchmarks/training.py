"""`lossd.nn.SimLoss`, several similarities in one call, and fitting a temperature."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from scipy.optimize import minimize_scalar

import lossd
import lossd_service
from benchmarks import workloads
from benchmarks.harness import Comparison, Faster, Within, compare, medians
from lossd.nn import SimLoss
from tests.servers import Server

_TEN = [step / 10 for step in range(10)]


def comparisons() -> Iterator[Comparison]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        lossd.Client(server.url) as client,
    ):
        yield from _sweeps(client)
    with lossd_service.embedded(device="cpu") as client:
        yield from (_temperature(client, *shape) for shape in ((200_000, 10), (10_000, 1_000)))
    yield from (_training_step(*shape) for shape in ((256, 100), (512, 1_000)))


def _sweeps(client: lossd.Client) -> Iterator[Comparison]:
    logits, labels = workloads.predictions(50_000, 1_000)
    client.similarities.ordinal("near", 1_000, 0.5)
    matrix, names = workloads.dense_similarity(1_000), [f"dense{k}" for k in range(10)]
    for name, lower_bound in zip(names, _TEN, strict=True):
        client.similarities.from_matrix(name, matrix, lower_bound=lower_bound)
    cases = {
        "ten values of r": ("near", {"similarity": "near", "sweep_r": _TEN}),
        "ten lower bounds": (names[0], {"similarity": names[0], "sweep_lower_bound": _TEN}),
        "ten dense entries": (names[0], {"similarities": names}),
    }
    for method in (client.score, client.evaluate):
        call = partial(method, logits, labels)
        for work, (one, ten) in cases.items():
            yield compare(
                f"`client.{method.__name__}`, {work}, 50,000 × 1,000, HTTP",
                partial(call, **ten),
                "one similarity",
                partial(call, similarity=one),
                Within(1.5),
                rounds=7,
            )


def _temperature(client: lossd.Client, rows: int, classes: int) -> Comparison:
    logits, labels = map(torch.from_numpy, workloads.predictions(rows, classes))
    logits[torch.arange(rows), labels] += 6

    def ours() -> float | None:
        return client.evaluate(logits, labels, temperature=True).metrics["temperature"]

    def theirs() -> float:
        def loss(log_temperature: float) -> float:
            return workloads.eager_cross_entropy(logits / np.exp(log_temperature), labels)

        bounds = -np.log(256), np.log(256)
        return float(np.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-3}).x))

    np.testing.assert_allclose(ours(), theirs(), rtol=0.01)
    work = f"the embedded report with its temperature, {rows:,} × {classes:,}"
    peer = "the temperature alone, by scipy and torch"
    return compare(work, ours, peer, theirs, Faster(2), rounds=3, warm_up=False)


def _training_step(rows: int, classes: int) -> Comparison:
    logits, labels = map(torch.from_numpy, workloads.predictions(rows, classes))
    matrix = torch.from_numpy(workloads.dense_similarity(classes))

    def as_in_the_paper(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return -((matrix[labels] * logits.softmax(1)).sum(1) + 1e-8).log().mean()

    def step(criterion: Callable[..., torch.Tensor]) -> Callable[[], object]:
        return lambda: torch.autograd.grad(criterion(logits.requires_grad_(), labels), logits)

    ours, theirs = medians(step(SimLoss(matrix).float()), step(as_in_the_paper))
    work = f"`nn.SimLoss`, forward and backward, {rows:,} × {classes:,}"
    return Comparison(work, ours, "the paper's formula, which underflows", theirs)
