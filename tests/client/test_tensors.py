"""Reading arrays a span at a time, and sending them without a whole copy."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

from lossd.tensors import ColumnsTensor, DeviceTensor, HostTensor

CUBE = np.arange(2 * 3 * 8, dtype=np.float32).reshape(2, 3, 8)[:, ::-1, ::2].transpose(2, 0, 1)


@pytest.mark.parametrize(
    "tensor",
    [
        HostTensor(CUBE),
        HostTensor(np.moveaxis(CUBE, -1, 1).astype(">f4")).move_last(1),
        ColumnsTensor(list(CUBE.reshape(8, 3).T)),
        DeviceTensor(torch.tensor(np.moveaxis(CUBE, -1, 0).copy())).move_last(0),
    ],
    ids=["strided", "big-endian", "columns", "device"],
)
def test_every_span(tensor):
    flat = CUBE.ravel().tolist()
    for start in range(len(flat)):
        for stop in range(start + 1, len(flat) + 1):
            assert tensor.read(start, stop).tolist() == flat[start:stop]
            assert tensor.reserve(start, stop)().reshape(-1).tolist() == flat[start:stop]


def big_rows():
    return np.broadcast_to(np.linspace(-3, 3, 500, dtype=np.float32), (64_000, 500))  # 128 MB


BIG = {
    "contiguous": lambda: big_rows().copy(),
    "strided": big_rows,
    "classes first": lambda: big_rows().reshape(1, 64_000, 500).transpose(0, 2, 1),
    "data frame": lambda: pd.DataFrame(big_rows(), copy=False),
    "bfloat16 with grad": lambda: (
        torch.linspace(-3, 3, 500, requires_grad=True).bfloat16().expand(128_000, 500)
    ),
}


@pytest.mark.parametrize("form", BIG)
def test_a_big_array_is_never_copied_whole(client, monkeypatch, form):
    logits = BIG[form]()
    labels = np.zeros((1, 64_000) if logits.ndim == 3 else len(logits), np.int8)
    # tracemalloc sees numpy's memory but not torch's.
    for copier in ("contiguous", "clone", "float", "to"):
        monkeypatch.setattr(torch.Tensor, copier, None)
    expected = client.score(np.linspace(-3, 3, 500, dtype=np.float32), 0).loss
    tracemalloc.start()
    try:
        score = client.score(logits, labels)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert score.loss == pytest.approx(expected, rel=1e-3)
    assert peak < 100e6  # 8 MB for each of at most 8 threads
