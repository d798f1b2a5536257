"""Embedded `score` beside `torch.compile` of the same formula, which needs a C++ compiler."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import lossd_service
from benchmarks import workloads
from benchmarks.harness import Comparison, Faster, compare

_VALUES = 1 << 25


def _cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.float(), labels)


def _simloss(logits: torch.Tensor, labels: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    return -(matrix[labels] * logits.float().softmax(1)).sum(1).log().mean()


def _grouped_simloss(
    logits: torch.Tensor, labels: torch.Tensor, groups: torch.Tensor
) -> torch.Tensor:
    rows = 0.5 * (groups[labels, None] == groups) + 0.5 * (
        labels[:, None] == torch.arange(len(groups))
    )
    return -(rows * logits.float().softmax(1)).sum(1).log().mean()


def comparisons() -> Iterator[Comparison]:
    with lossd_service.embedded(device="cpu") as client:
        for classes in (10, 1021, 128_256):
            wide, labels = map(torch.from_numpy, workloads.predictions(_VALUES // classes, classes))
            if classes < 8192:
                simloss, table = _simloss, torch.from_numpy(workloads.dense_similarity(classes))
                entry = client.similarities.from_matrix("near", table)
            else:
                simloss, table = _grouped_simloss, torch.arange(classes, dtype=torch.int32) // 10
                entry = client.similarities.from_groups("near", table)
            for dtype in ("float32", "bfloat16"):
                logits = wide.to(getattr(torch, dtype))
                for loss, similarity, formula, extra in (
                    ("cross-entropy", None, _cross_entropy, ()),
                    (f"SimLoss ({entry.kind})", entry.name, simloss, (table,)),
                ):
                    ours = partial(client.score, logits, labels, similarity=similarity)
                    theirs = partial(torch.compile(formula, dynamic=False), logits, labels, *extra)
                    np.testing.assert_allclose(ours().loss, theirs(), rtol=1e-3)
                    work = f"{loss}, {len(labels):,} × {classes:,}, {dtype}"
                    yield compare(work, ours, "`torch.compile`", theirs, Faster(1), rounds=3)
