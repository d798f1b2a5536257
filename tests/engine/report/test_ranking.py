"""Exact areas, on more rows than are searched at once."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 2, 9])
def test_ties_that_span_the_pieces(embedded, decimals, weighted):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=60_000)
    logits = (random.normal(size=60_000) + labels).round(decimals)
    weights = random.random(60_000) if weighted else None
    metrics = embedded.evaluate(logits, labels, sample_weights=weights).metrics
    for name, oracle in ("auroc", roc_auc_score), ("average_precision", average_precision_score):
        expected = oracle(labels, logits, sample_weight=weights)
        assert metrics[name] == pytest.approx(expected, abs=1e-10)
