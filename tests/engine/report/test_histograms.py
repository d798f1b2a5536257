"""The binned macro AUROC, and the bound that comes with it."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from lossd_service.engine.report import histograms
from tests.report_oracle import predictions


def exact(probs, labels, weights=None):
    areas = [roc_auc_score(labels == c, probs[:, c], sample_weight=weights) for c in set(labels)]
    return np.mean(areas)


@pytest.mark.parametrize(("cells", "bound"), [(1 << 22, 1e-4), (1, 0.05)])
@pytest.mark.parametrize(("classes", "scale"), [(3, 1), (12, 5), (40, 1)])
def test_the_exact_figure_is_within_the_bound(
    either_kernel, monkeypatch, block_rows, classes, scale, cells, bound
):
    monkeypatch.setattr(histograms, "_CELLS", max(cells, 128))
    block_rows(300)
    logits, labels = predictions(classes, 1000, classes)
    labels[labels == 1] = 0  # a class without positives is left out
    weights = np.random.default_rng(0).random(1000) if classes == 12 else None
    report = either_kernel.evaluate(logits * scale, labels, sample_weights=weights, auroc=True)
    error = abs(report.metrics["auroc"] - exact(softmax(logits * scale, 1), labels, weights))
    assert error - 1e-12 <= report.auroc_error < bound
    assert "within" in report.notes["auroc"]


def test_scores_too_close_for_the_bins_show_in_the_bound(embedded):
    logits, labels = predictions(0, 500, 3)
    report = embedded.evaluate(logits * 1e-6, labels, auroc=True)
    error = abs(report.metrics["auroc"] - exact(softmax(logits * 1e-6, 1), labels))
    assert 0.01 < error <= report.auroc_error


def test_zeros_ones_and_ignored_rows(embedded):
    probs = np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0], [0, 0, 1], [0, 1, 0], [np.nan] * 3])
    labels = np.array([0, 1, 2, 2, 0, -100])
    report = embedded.evaluate(probs=probs, labels=labels, auroc=True, slices={"all": [0] * 6})
    assert report.metrics["auroc"] == pytest.approx(exact(probs[:5], labels[:5]))
    assert report.slices["0"].metrics["auroc"] is None
    assert "auroc" not in embedded.evaluate(probs=probs, labels=labels).metrics
