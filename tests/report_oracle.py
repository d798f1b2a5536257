"""A report's metrics from scikit-learn and from their definitions, sharing no lossd code."""

import math
import warnings

import numpy as np
from scipy.special import softmax, xlogy
from sklearn import metrics as sk


def predictions(seed, rows, classes, skill=2.0):
    """float64 logits that are often right, and labels of which some are common."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, rows, p=rng.dirichlet(np.full(classes, 3)))
    return rng.normal(size=(rows, classes)) + skill * (labels[:, None] == range(classes)), labels


def plain(logits, labels, weights=None, top_k=(), bins=15):
    """The metrics that every report has."""
    p, w = softmax(logits, axis=1), np.ones(len(labels)) if weights is None else weights
    one_hot, predicted = np.eye(p.shape[1])[labels], logits.argmax(1)
    pair, weighted = (labels, predicted), {"sample_weight": w}
    macro = {"average": "macro", "zero_division": 0, **weighted}
    loss = np.average(-xlogy(one_hot, p).sum(1), weights=w)
    frequencies = np.average(one_hot, axis=0, weights=w)
    ranks = (np.argsort(-logits, axis=1, kind="stable") == labels[:, None]).argmax(1)
    bin_of = np.minimum(np.floor(p.max(1) * bins + 1e-12), bins - 1)
    members = [bin_of == b for b in np.unique(bin_of)]
    gaps = [abs(np.average(((labels == predicted) - p.max(1))[m], weights=w[m])) for m in members]
    with warnings.catch_warnings(action="ignore"):  # of classes that are only predicted
        found = {
            "cross_entropy": loss,
            "perplexity": math.exp(loss),
            "normalized_cross_entropy": loss / -xlogy(frequencies, frequencies).sum(),
            "accuracy": sk.accuracy_score(*pair, **weighted),
            **{f"top{k}_accuracy": np.average(ranks < k, weights=w) for k in top_k},
            "balanced_accuracy": sk.balanced_accuracy_score(*pair, **weighted),
            "macro_precision": sk.precision_score(*pair, **macro),
            "macro_recall": sk.recall_score(*pair, **macro),
            "macro_f1": sk.f1_score(*pair, **macro),
            "weighted_f1": sk.f1_score(*pair, **macro | {"average": "weighted"}),
            "mcc": sk.matthews_corrcoef(*pair, **weighted),
            "kappa": sk.cohen_kappa_score(*pair, **weighted),
            "brier": np.average(((p - one_hot) ** 2).sum(1), weights=w),
            "ece": np.average(gaps, weights=[w[m].sum() for m in members]),
            "mce": max(gaps),
        }
    if p.shape[1] == 2:
        ranked = labels, logits[:, 1] - logits[:, 0]
        found["auroc"] = sk.roc_auc_score(*ranked, **weighted)
        found["average_precision"] = sk.average_precision_score(*ranked, **weighted)
    return found


def ordinal(logits, labels, weights):
    """For columns that are in the classes' order."""
    classes, predicted = logits.shape[1], logits.argmax(1)
    errors = np.abs(labels - predicted)
    cumulative = softmax(logits, axis=1).cumsum(1) - (labels[:, None] <= range(classes))
    return {
        "mae": sk.mean_absolute_error(labels, predicted, sample_weight=weights),
        "mse": sk.mean_squared_error(labels, predicted, sample_weight=weights),
        "within_one": np.average(errors <= 1, weights=weights),
        "amae": np.mean(
            [np.average(errors[labels == c], weights=weights[labels == c]) for c in set(labels)]
        ),
        "qwk": sk.cohen_kappa_score(
            labels, predicted, labels=range(classes), weights="quadratic", sample_weight=weights
        ),
        "rps": np.average((cumulative**2).sum(1), weights=weights) / (classes - 1),
    }


def assert_same(found, expected, tolerance=1e-10, path="report"):
    """Two reports, or any parts of them: floats within the tolerance, and all else equal."""
    found, expected = (x.to_dict() if hasattr(x, "to_dict") else x for x in (found, expected))
    if isinstance(expected, dict):
        assert list(found) == list(expected), path
        for key in expected:
            assert_same(found[key], expected[key], tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), path
        for position, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, tolerance, f"{path}[{position}]")
    elif isinstance(expected, float) and found is not None:
        assert math.isclose(found, expected, rel_tol=tolerance, abs_tol=tolerance), path
    else:
        assert found == expected, path
