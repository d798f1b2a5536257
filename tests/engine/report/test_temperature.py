"""The fitted temperature, against scipy's optimum of torch's cross-entropy."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from lossd import InvalidInput
from lossd.calls import make_call
from lossd.models.evaluation import EvaluateOptions
from lossd_service.engine.report.compose import compose
from lossd_service.engine.report.summary import Summary
from lossd_service.operations.evaluation import Evaluation
from tests import oracle


def predictions(rows, classes, skill=3.0, scale=1.0):
    rng = np.random.default_rng(classes)
    logits, labels = rng.normal(size=(rows, classes)), rng.integers(classes, size=rows)
    logits[np.arange(rows), labels] += skill
    return logits * scale, labels


def assert_optimal(report, logits, labels, **options):
    def loss(log_temperature):
        scaled = np.asarray(logits, float) / math.exp(log_temperature)
        return oracle.score(scaled, labels, **options).mean

    best = minimize_scalar(loss, bounds=(-6, 6), options={"xatol": 1e-6})
    assert report.metrics["temperature"] == pytest.approx(math.exp(best.x), rel=1e-3)
    assert report.metrics["tempered_cross_entropy"] == pytest.approx(best.fun, rel=1e-4)


def test_on_cifar_100(client, shared):
    logits, labels = (np.load(shared / f"data/cifar100/{n}.npy") for n in ("scores", "targets"))
    assert_optimal(client.evaluate(logits, labels, temperature=True), logits, labels)


@pytest.mark.parametrize("scale", [0.02, 0.7, 1, 5.5, 150])
@pytest.mark.parametrize(("rows", "classes", "skill"), [(500, 2, 1), (300, 37, 3), (40, 5000, 4)])
def test_at_any_scale(embedded, rows, classes, skill, scale):
    logits, labels = predictions(rows, classes, skill, scale)
    assert_optimal(embedded.evaluate(logits, labels, temperature=True), logits, labels)


@pytest.mark.parametrize("weight", [1e-2, 1e-9])
def test_where_mistakes_are_very_rare(embedded, weight):
    """The loss is e^-β + weight · β, give or take, and least where e^β is 1 / weight."""
    report = embedded.evaluate([[2, 1]] * 2, [0, 1], sample_weights=[1, weight], temperature=True)
    assert report.metrics["temperature"] == pytest.approx(-1 / math.log(weight), rel=1e-3)


def test_masks_ties_ignored_rows_and_sample_weights(client):
    logits, labels = predictions(200, 6, skill=1, scale=2)
    logits, weights = logits.round(), np.linspace(0, 2, 200)
    logits[labels != 0, 0], logits[labels != 1, 1] = -math.inf, -1e30
    logits[0, labels[0]] = -math.inf  # of weight 0
    logits[7], labels[7] = math.nan, -100
    report = client.evaluate(logits, labels, sample_weights=weights, temperature=True)
    assert_optimal(report, logits, labels, sample_weights=weights)


def test_probabilities_binary_scores_and_soft_labels(embedded):
    logits, labels = predictions(200, 2, skill=1, scale=2)
    probs, fit = softmax(logits, 1), {"temperature": True}
    for scores in ({"probs": probs}, {"probs": probs[:, 1]}, {"log_probs": np.log(probs)}):
        assert_optimal(embedded.evaluate(**scores, labels=labels, **fit), logits, labels)
    soft = 0.8 * np.eye(2)[labels] + 0.11
    assert_optimal(embedded.evaluate(logits, soft, **fit), logits, soft)


def test_as_a_metric_it_takes_neither_class_weights_nor_smoothing(embedded):
    logits, labels = predictions(100, 3, skill=1)
    options = {"weights": [1, 5, 9], "label_smoothing": 0.2, "temperature": True}
    assert_optimal(embedded.evaluate(logits, labels, **options), logits, labels)


def test_parts_merge_through_their_arrays_and_slices_have_their_own(context):
    (logits, labels), folds = predictions(300, 5, skill=1), np.arange(300) // 120
    logits *= 1 + folds[:, None]
    parts = []
    for rows in np.split(np.arange(300), [1, 170]):
        arguments = {"logits": logits[rows], "labels": labels[rows], "slices": {"f": folds[rows]}}
        evaluation = Evaluation(context)
        evaluation.add(make_call(EvaluateOptions, {**arguments, "temperature": True}), rows[0])
        parts.append(Summary.from_arrays(evaluation.summary.scheme, evaluation.summary.to_arrays()))
    for part in parts[1:]:
        parts[0].merge(part)
    report = compose(parts[0], "cpu")
    assert_optimal(report, logits, labels)
    for fold in range(3):
        assert_optimal(report.slices[fold], logits[folds == fold], labels[folds == fold])


@pytest.mark.parametrize(
    ("logits", "labels", "reason"),
    [
        ([[3, 0], [0, 2]], [0, 1], "Every label has its row's highest score"),
        ([[3, 3], [2, 2]], [0, 1], "Every label has its row's highest score"),
        ([[3, 0], [0, 2]], [1, 0], "temperature of 256"),
        ([[1e-4, 0]] * 3, [0, 0, 1], "temperature of 1/256"),
        ([[3, -math.inf], [0, 2]], [1, 1], "infinite at every temperature"),
        ([[3, 0]], [-100], "No row counts"),
    ],
)
def test_without_an_optimum_a_note_says_why(embedded, logits, labels, reason):
    report = embedded.evaluate(logits, labels, temperature=True)
    for metric in ("temperature", "tempered_cross_entropy"):
        assert report.metrics[metric] is None
        assert reason in report.notes[metric]


def test_only_on_request_and_without_epsilon(embedded):
    assert "temperature" not in embedded.evaluate(*predictions(9, 3)).metrics
    with pytest.raises(InvalidInput, match="leave epsilon out"):
        embedded.evaluate(*predictions(9, 3), temperature=True, epsilon=1e-8)
