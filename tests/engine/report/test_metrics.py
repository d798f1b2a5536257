"""Each metric against scikit-learn or its definition, on both kernels."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax
from sklearn import metrics as sk

from lossd import InvalidInput
from lossd_service.operations import catalogue
from tests import oracle, report_oracle
from tests.report_oracle import assert_same, predictions

weighted = pytest.mark.parametrize("weighted", [False, True])


def weights_for(labels, weighted):
    return np.random.default_rng(1).gamma(2, size=len(labels)) if weighted else None


@weighted
@pytest.mark.parametrize("classes", [2, 3, 16, 17, 70])
def test_every_form_of_the_scores(either_kernel, classes, weighted):
    logits, labels = predictions(classes, 300, classes)
    weights = weights_for(labels, weighted)
    expected = report_oracle.plain(logits, labels, weights, top_k=[1, 3], bins=7)
    forms = [
        {"logits": logits + 1000},
        {"log_probs": log_softmax(logits, 1) + 0.01},
        {"probs": softmax(logits, 1) * 0.98},
    ]
    if classes == 2:
        forms += [{"logits": logits[:, 1] - logits[:, 0]}, {"probs": softmax(logits, 1)[:, 1]}]
    for form in forms:
        options = {"sample_weights": weights, "top_k": [3, 1], "bins": 7}
        assert_same(either_kernel.evaluate(**form, labels=labels, **options).metrics, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("classes", [2, 5, 33, 48])
def test_narrow_scores_full_of_ties_and_masks(either_kernel, dtype, classes):
    logits, labels = predictions(0, 400, classes)
    logits = logits.round()
    logits[::5] = 1  # a confidence of 1/5 lies on the edge of a bin
    logits[::3][labels[::3] != 1, 1] = -np.inf if classes > 2 else -4
    report = either_kernel.evaluate(torch.tensor(logits).to(dtype), labels, top_k=[2, 4])
    assert_same(report.metrics, report_oracle.plain(logits, labels, top_k=[2, 4]), 1e-6)


def test_float32_rounding_moves_no_row_to_another_bin(either_kernel):
    edges = np.log(np.arange(8, 15) / np.arange(7, 0, -1)).astype(np.float32)
    steps = np.arange(-20, 21, dtype=np.int32)[:, None]
    odds = (edges.view(np.int32) + steps).view(np.float32).ravel()
    report = either_kernel.evaluate(odds, np.ones(len(odds), int))
    bins = (15 / (1 + np.exp(-odds.astype(float)))).astype(int)
    assert report.calibration.count == np.bincount(bins, minlength=15).tolist()


def test_a_probability_on_an_edge_starts_its_bin(either_kernel):
    report = either_kernel.evaluate(
        probs=[[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], labels=[0, 1], bins=10
    )
    assert np.flatnonzero(report.calibration.count).tolist() == [6, 7]
    assert report.calibration[7]._asdict() == pytest.approx(
        {"low": 0.7, "high": 0.8, "count": 1, "weight": 1, "confidence": 0.7, "accuracy": 1}
    )
    assert report.calibration[0].accuracy is None


@weighted
@pytest.mark.parametrize("tabulated", [0, 2048])
@pytest.mark.parametrize("kind", oracle.SIMILARITY_KINDS)
def test_similarities_in_another_order(either_kernel, name, monkeypatch, kind, tabulated, weighted):
    monkeypatch.setattr(catalogue, "_TABULATED_CLASSES", tabulated)
    rng, names = np.random.default_rng([tabulated, weighted]), [f"{name}{c}" for c in range(21)]
    definition, log_matrix = oracle.random_similarity(rng, kind, names)
    getattr(either_kernel.similarities, kind)(name, **definition)
    logits, labels = predictions(2, 300, len(names))
    given = weights_for(labels, weighted)
    weights = np.ones(len(labels)) if given is None else given
    predicted = logits.argmax(1)

    def over_mistakes(values):
        return np.average(values, weights=weights * (labels != predicted))

    expected = report_oracle.plain(logits, labels, weights, top_k=[5]) | {
        "simloss": oracle.score(logits, labels, log_matrix=log_matrix, sample_weights=weights).mean,
        "mistake_similarity": over_mistakes(np.exp(log_matrix)[labels, predicted]),
    }
    if kind == "ordinal":
        expected |= report_oracle.ordinal(logits, labels, weights)
    if kind == "from_groups":
        together = np.take(definition["groups"], labels) == np.take(definition["groups"], predicted)
        expected["superclass_accuracy"] = np.average(together, weights=weights)
        expected["failed_superclass_accuracy"] = over_mistakes(together)
    if kind == "from_tree":
        heights, _ = oracle.ancestor_heights(definition["edges"], names)
        expected["mistake_severity"] = over_mistakes(heights[labels, predicted])

    order = rng.permutation(len(names))
    for loss in ("simloss", "cross_entropy"):
        report = either_kernel.evaluate(
            logits[:, order],
            np.take(names, labels),
            classes=np.take(names, order),
            similarity=name,
            sample_weights=given,
            loss=loss,
        )
        assert_same(report.metrics, expected, 1e-8 if kind == "from_matrix" else 1e-10)
        assert (report.loss, report.similarity) == (pytest.approx(expected[loss]), f"{name}@1")


@pytest.mark.parametrize("form", ["indices", "one-hot", "soft"])
@pytest.mark.parametrize(
    "options",
    [
        {"weights": [1, 0, 2, 0.5], "reduction": "sum"},
        {"weights": [1, 3, 2, 0.5], "label_smoothing": 0.2, "reduction": "none"},
        {"label_smoothing": 0.1, "sample_weights": np.arange(90) + 1.0},
    ],
)
def test_class_weights_and_smoothing_touch_only_the_loss(either_kernel, options, form):
    logits, hard = predictions(3, 90, 4)
    labels = {"indices": hard, "one-hot": np.eye(4)[hard], "soft": np.eye(4)[hard] * 0.6 + 0.1}[
        form
    ]
    report = either_kernel.evaluate(logits, labels, **options)
    expected = oracle.score(
        logits, labels, **{k: v for k, v in options.items() if k != "reduction"}
    )
    oracle.assert_matches(report, expected, reduction=options.get("reduction"))
    assert (report.losses is None) == (options.get("reduction") != "none")

    weights = options.get("sample_weights")
    metrics = report_oracle.plain(logits, hard, weights)
    loss = oracle.score(logits, labels, sample_weights=weights).mean
    metrics["normalized_cross_entropy"] *= loss / metrics["cross_entropy"]
    assert_same(report.metrics, metrics | {"cross_entropy": loss, "perplexity": np.exp(loss)})
    assert ("soft_labels" in report.notes) == (form == "soft")
    assert report.worst.row == np.argsort(-expected.losses, kind="stable")[:20].tolist()


@pytest.mark.parametrize("soft", [False, True])
def test_simloss_beside_a_smoothed_cross_entropy(either_kernel, name, soft):
    logits, hard = predictions(8, 60, 20)
    labels = np.eye(20)[hard] * 0.6 + 0.02 if soft else hard
    either_kernel.similarities.ordinal(name, 20, 0.5)
    options = {"loss": "cross_entropy", "label_smoothing": 0.1}
    report = either_kernel.evaluate(logits, labels, similarity=name, **options)
    oracle.assert_matches(report, oracle.score(logits, labels, **options))
    expected = {
        "cross_entropy": oracle.score(logits, labels).mean,
        "simloss": oracle.score(logits, hard, matrix=oracle.ordinal(20, 0.5)).mean,
    }
    assert_same({name: report.metrics[name] for name in expected}, expected)


def test_nll_takes_its_input_as_given_and_the_metrics_do_not(either_kernel):
    logits, labels = predictions(4, 50, 4)
    report = either_kernel.evaluate(log_softmax(logits, 1) - 0.02, labels, loss="nll")
    assert_same(report.metrics, report_oracle.plain(logits, labels))
    assert report.loss == pytest.approx(report.metrics["cross_entropy"] + 0.02)


def test_ignored_and_weightless_rows_count_in_no_metric(either_kernel):
    logits, labels = predictions(5, 200, 6)
    weights = (np.arange(200) % 3 > 0) * (labels != 4) * (logits.argmax(1) != 4) * 1.5
    logits[weights == 0, labels[weights == 0]] = -np.inf
    kept = (weights > 0) & (np.arange(200) % 7 > 0)
    expected = report_oracle.plain(logits[kept], labels[kept], top_k=[5])
    logits[::7], labels[::7] = np.nan, -100
    assert_same(either_kernel.evaluate(logits, labels, sample_weights=weights).metrics, expected)


def test_an_ignored_class_goes_by_its_value(embedded):
    report = embedded.evaluate(
        np.eye(3)[[1, 0, 2]] * 5, [7, 7, 9], classes=[7, 0, 9], ignore_index=0
    )
    assert (report.per_class.label, report.metrics["macro_recall"]) == ([7, 9], 0.75)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_unchecked_probabilities_of_any_scale(either_kernel, scale):
    logits, labels = predictions(6, 40, 3)
    report = either_kernel.evaluate(probs=np.exp(logits) * scale, labels=labels, check_input=False)
    assert_same(report.metrics, report_oracle.plain(logits, labels))


@weighted
def test_tables(either_kernel, weighted):
    logits, labels = predictions(7, 500, 9)
    weights, predicted = weights_for(labels, weighted), logits.argmax(1)
    report = either_kernel.evaluate(logits, labels, sample_weights=weights, confusions=12, worst=4)
    table = report.per_class
    np.testing.assert_allclose(
        [table.precision, table.recall, table.f1, table.support],
        sk.precision_recall_fscore_support(labels, predicted, sample_weight=weights),
    )
    assert (table.label, table.count) == (list(range(9)), np.bincount(labels).tolist())
    losses = oracle.score(logits, labels, sample_weights=weights).losses
    np.testing.assert_allclose(table.cross_entropy, np.bincount(labels, losses) / table.support)

    matrix = sk.confusion_matrix(labels, predicted, sample_weight=weights) * (1 - np.eye(9))
    largest = np.argsort(-matrix.ravel(), kind="stable")[:12]
    assert [9 * row.label + row.prediction for row in report.confusions] == largest.tolist()
    np.testing.assert_allclose(report.confusions.weight, matrix.ravel()[largest])
    assert f"12 largest of {np.count_nonzero(matrix)}" in report.notes["confusions"]

    rows = np.argsort(-losses)[:4]
    columns = rows, [None] * 4, losses[rows], labels[rows], predicted[rows]
    expected = zip(*columns, softmax(logits, 1).max(1)[rows], strict=True)
    assert_same(list(map(list, report.worst)), list(map(list, expected)))


@pytest.mark.parametrize(
    "arguments",
    [
        {"logits": [], "labels": []},
        {
            "logits": np.zeros((0, 7)),
            "labels": [],
            "auroc": True,
            "slices": {"fold": []},
            "ids": [],
        },
        {"logits": [[1.0, 2.0]], "labels": [-100], "slices": {"fold": ["a"]}, "ids": ["b"]},
        {"logits": np.ones((2, 4, 3)), "labels": np.full((2, 4), -100), "auroc": True},
        {"logits": [[1.0, 2.0, 5.0]], "labels": [0], "sample_weights": [0], "auroc": True},
    ],
)
def test_no_rows_leave_every_metric_undefined(client, arguments):
    report = client.evaluate(**arguments)
    assert (report.loss, set(report.metrics.values()), report.intervals) == (None, {None}, {})
    assert report.notes.keys() == report.metrics.keys()
    assert "undefined" in str(report)


def test_each_undefined_metric_has_its_reason(embedded, name):
    embedded.similarities.ordinal(name, 2, 0.5)
    report = embedded.evaluate(
        [[3.0, -1.0]] * 3, [0] * 3, similarity=name, sample_weights=[0.1] * 3
    )
    undefined = {name for name, value in report.metrics.items() if value is None}
    assert undefined == report.notes.keys()
    assert undefined == {
        *("normalized_cross_entropy", "mcc", "kappa", "auroc", "average_precision"),
        *("mistake_similarity", "qwk"),
    }


def test_kappa_and_mcc_where_one_class_has_nearly_all_the_weight(embedded):
    report = embedded.evaluate([5.0, -5, 5], [1, 0, 0], sample_weights=[1e13, 1, 1])
    assert report.metrics["kappa"] == pytest.approx(2 / 3, rel=1e-10)
    assert report.metrics["mcc"] == pytest.approx(0.5**0.5, rel=1e-10)


def test_weights_that_overflow_are_refused(embedded):
    with pytest.raises(InvalidInput, match="overflow"):
        embedded.evaluate([[0, 9.0]] * 2, [1, 1], sample_weights=[1e308] * 2, weights=[1, 1e-9])


@pytest.mark.parametrize("kind", ["ordinal", "from_groups", "from_tree"])
def test_a_quarter_of_a_million_classes(embedded, name, kind):
    classes, labels, predicted = 250_000, [249_999, 7, 7, 100], [0, 7, 8, 249_999]
    leaves = np.arange(classes)
    tops = [(-1, -2 - top) for top in range(500)]
    definition, metric, value = {
        "ordinal": ({"r": 0.5}, "mae", (249_999 + 1 + 249_899) / 4),
        "from_groups": ({"groups": leaves // 500}, "failed_superclass_accuracy", 1 / 3),
        "from_tree": (
            {"edges": np.r_[tops, np.c_[-2 - leaves // 500, leaves]]},
            "mistake_severity",
            5 / 3,
        ),
    }[kind]
    getattr(embedded.similarities, kind)(name, classes=classes, **definition)
    logits = np.zeros((4, classes), np.float32)
    logits[range(4), predicted] = 3
    report = embedded.evaluate(logits, labels, similarity=name)
    assert report.metrics[metric] == pytest.approx(value)
    assert report.per_class.label == [0, 7, 8, 100, 249_999]
    assert len(report.model_dump_json()) < 5000
