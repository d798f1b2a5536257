"""The oracle is torch's own loss wherever torch has one."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests import oracle


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy(soft, smoothing):
    rng = np.random.default_rng(0)
    x, w = torch.tensor(rng.normal(size=(40, 5))), torch.tensor(rng.uniform(size=5))
    y = torch.tensor(rng.dirichlet(np.ones(5), 40) if soft else rng.integers(0, 5, 40))
    options = {"label_smoothing": smoothing, "ignore_index": -100 if soft else 3}
    expected = oracle.score(x, y, weights=w, **options)
    assert expected.mean == pytest.approx(F.cross_entropy(x, y, w, **options).item(), rel=1e-13)
    rows = F.cross_entropy(x, y, w, reduction="none", **options)
    np.testing.assert_allclose(expected.losses, rows, rtol=1e-13)


def test_nll_and_simloss():
    rng = np.random.default_rng(1)
    x, y = torch.tensor(rng.normal(size=(40, 5))), torch.tensor(rng.integers(0, 5, 40))
    matrix = torch.tensor(rng.uniform(size=(5, 5)))
    assert oracle.score(x, y, loss="nll").mean == pytest.approx(F.nll_loss(x, y).item(), rel=1e-13)
    plain = -(matrix[y] * x.softmax(1)).sum(1).log().mean()
    assert oracle.score(x, y, matrix=matrix).mean == pytest.approx(plain.item(), rel=1e-13)


def test_tree():
    edges = [("all", "flower"), ("all", "truck"), ("flower", "rose"), ("flower", "violet")]
    matrix = oracle.from_tree(edges, ["rose", "truck", "violet"])
    assert matrix.tolist() == [[1, 0, 0.5], [0, 1, 0], [0.5, 0, 1]]
