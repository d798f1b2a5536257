"""`score`, `score_many` and `log_softmax`, as users call them through each door."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from lossd import InvalidInput, NotFound
from tests import oracle

X = [[1.5, -0.5, 0.25], [-2.0, 0.75, 3.0], [0.5, 4.0, -1.0], [0.0, 1.0, 2.0]]
Y = [0, 2, 1, 1]


def close(expected):
    return pytest.approx(expected, rel=1e-10, abs=1e-10)


def random(*shape):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape))


def labels_of(shape, classes):
    return torch.tensor(np.random.default_rng(shape).integers(0, classes, shape))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.15])
@pytest.mark.parametrize("soft", [False, True])
def test_cross_entropy_is_torchs(client, reduction, smoothing, soft):
    x, w = random(2, 5, 3, 4), random(5).abs()
    y = random(2, 5, 3, 4).neg().softmax(1) if soft else labels_of((2, 3, 4), 5)
    options = {"reduction": reduction, "label_smoothing": smoothing}
    options["ignore_index"] = -100 if soft else 1
    score = client.score(x, y, weights=w, class_axis=1 if soft else None, **options)
    found = score.losses if reduction == "none" else score.loss
    assert found == close(F.cross_entropy(x, y, w, **options).numpy())


def test_every_field_of_a_score(client):
    score = client.score(
        probs=[[0, 1], [0.25, 0.75], [0.5, 0.5], [1, 0]],
        labels=[0, 1, -100, 0],
        weights=[2, 3],
        sample_weights=[1, 2, 9, 0.5],
        reduction="none",
    )
    assert score.losses == close([math.inf, -6 * math.log(0.75), 0, 0])
    assert not np.signbit(score.losses).any()
    assert (score.loss, score.finite_loss) == (math.inf, close(-6 * math.log(0.75) / 7))
    assert (score.count, score.weight_sum, score.infinite_rows) == (3, 9, 1)
    assert (score.similarity, score.weights, score.device) == (None, None, "cpu")


def test_one_hot_rows_divide_by_n_only_under_cross_entropy(client, name):
    client.similarities.from_matrix(name, np.eye(3))
    rows, weights = np.eye(3, dtype=bool)[Y], [0.5, 2, 3]
    total = client.score(X, Y, weights=weights, reduction="sum").loss
    assert client.score(X, rows, weights=weights).loss == close(total / 4)
    assert client.score(X, rows, weights=weights, similarity=name).loss == close(total / 7.5)


def test_a_named_similarity_only_sets_the_default_loss(client, name):
    client.similarities.ordinal(name, 3, 0.5)
    assert client.score(X, Y, similarity=name).loss < client.score(X, Y).loss
    score = client.score(X, Y, similarity=name, loss="cross_entropy")
    assert (score.loss, score.similarity) == (client.score(X, Y).loss, f"{name}@1")


def test_only_nll_takes_its_input_as_given(client):
    log_probs = np.log([[0.52, 0.52]])
    assert client.score(log_probs=log_probs, labels=[0]).loss == close(math.log(2))
    assert client.score(probs=np.exp(log_probs), labels=[0]).loss == close(math.log(2))
    assert client.score(log_probs, [0], loss="nll").loss == close(-math.log(0.52))
    assert client.score(probs=[[0.52, 0.52]], labels=[0], loss="nll").loss == close(-math.log(0.52))
    assert client.score(X, Y, loss="nll", check_input=False).loss == close(-9.5 / 4)


@pytest.mark.parametrize(
    "arguments",
    [
        {"logits": [], "labels": []},
        {"logits": np.zeros((0, 3)), "labels": [], "weights": [1, 2, 3], "sample_weights": []},
        {"probs": [], "labels": [], "classes": ["a", "b", "c"]},
        {"logits": np.zeros((2, 0, 3)), "labels": np.zeros((2, 0)), "shift": True},
        {"logits": np.zeros((0, 4, 3)), "labels": np.zeros((0, 4))},
        {"logits": X, "labels": [-100] * 4},
        {"logits": X, "labels": Y, "sample_weights": [0] * 4},
        {"logits": X, "labels": Y, "weights": [0] * 3},
        {"logits": X[:1], "labels": [0], "shift": True},
    ],
)
def test_a_mean_over_nothing_is_none(client, arguments):
    score = client.score(**arguments, reduction="none")
    assert (score.loss, score.finite_loss, score.weight_sum) == (None, None, 0)
    assert score.losses.shape == np.shape(arguments["labels"])
    assert client.score(**arguments, reduction="sum").loss == 0


@pytest.mark.parametrize(
    ("scores", "labels", "axis", "class_axis"),
    [
        ((5,), (), 0, None),
        ((5,), (1,), 0, None),
        ((4, 5), (4, 1), 1, None),
        ((5, 5), (5,), 1, None),
        ((5, 4), (4,), 0, 0),
        ((2, 3, 5), (2, 3), 2, None),
        ((2, 3, 5), (2, 3, 1), 2, None),
        ((2, 5, 3), (2, 3), 1, None),
        ((2, 5, 3, 4), (2, 1, 3, 4), 1, None),
        ((2, 5, 5), (2, 5), 1, 1),
        ((2, 5, 5), (2, 5), 2, -1),
        ((2, 3, 5, 4), (2, 3, 4), 2, 2),
    ],
)
def test_shapes(client, scores, labels, axis, class_axis):
    x, y = random(*scores), labels_of(labels, 5)
    rows = x.movedim(axis, -1).reshape(-1, 5)
    expected = F.cross_entropy(rows, y.flatten(), reduction="none").reshape(labels)
    losses = client.score(x, y, class_axis=class_axis, reduction="none").losses
    assert losses.shape == labels
    np.testing.assert_allclose(losses, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("scores", "labels"),
    [((6,), (6,)), ((6, 1), (6,)), ((6,), (6, 1)), ((6, 1), (6, 1)), ((2, 1, 3, 4), (2, 3, 4))],
)
def test_binary_shapes(client, scores, labels):
    x, y = random(*scores), labels_of(labels, 2)
    expected = F.binary_cross_entropy_with_logits(x.flatten(), y.flatten().double()).item()
    assert client.score(x, y).loss == close(expected)
    assert client.score(probs=x.sigmoid(), labels=y.bool()).loss == close(expected)
    names = np.array(["yes", "no"])[y]  # the positive class is the second, whatever its name
    assert client.score(x, names, classes=["yes", "no"]).loss == close(expected)


def test_shift_is_a_causal_language_models_loss(client):
    x, y = random(3, 6, 11), labels_of((3, 6), 11)
    y[0, 4:] = -100
    x[:, -1] = x[0, 3:] = math.nan  # nothing is scored against these
    expected = F.cross_entropy(x[:, :-1].transpose(1, 2), y[:, 1:], reduction="none")
    score = client.score(x, y, shift=True, reduction="none")
    assert score.losses == close(F.pad(expected, (0, 1)).numpy())
    assert (score.count, score.loss) == (13, close(expected.sum().item() / 13))


def test_under_shift_a_sample_weight_goes_with_its_label(client):
    score = client.score(X, Y, shift=True, sample_weights=[9, 0, 1, 0], reduction="none")
    assert score.losses == close([0, client.score(X[1], Y[2]).loss, 0, 0])


def test_sample_weights_count_a_row_that_many_times(client):
    repeated = client.score(np.repeat(X, [2, 0, 1, 3], 0), np.repeat(Y, [2, 0, 1, 3]))
    assert client.score(X, Y, sample_weights=[2, 0, 1, 3]).loss == close(repeated.loss)


def test_score_many_answers_each_request_alone(client, name):
    client.similarities.ordinal(name, 3, 0.5)
    results = client.score_many(
        request
        for request in [
            {"logits": X, "labels": Y, "similarity": name, "reduction": "none"},
            {"logits": X, "labels": [0, 1, 7, 0]},
            {"logits": X},
            {"logits": X, "labels": Y, "similarity": f"{name}@2"},
            "nonsense",
            {"probs": [0.25], "labels": ["b"], "classes": ["a", "b"]},
        ]
    )
    oracle.assert_matches(results[0], oracle.score(X, Y, matrix=oracle.ordinal(3, 0.5)))
    errors = [InvalidInput, InvalidInput, NotFound, InvalidInput]
    assert [type(result) for result in results[1:5]] == errors
    assert results[1].row == 2
    assert results[5].loss == close(math.log(4))
    assert client.score_many([]) == []


@pytest.mark.parametrize("axis", [-1, 0, 1])
def test_nll_of_log_softmax_is_cross_entropy(client, axis):
    x = random(4, 4, 4)
    log_probs, y = client.log_softmax(x, class_axis=axis), labels_of((4, 4), 4)
    assert log_probs == close(x.log_softmax(axis).numpy())
    nll = client.score(log_probs, y, loss="nll", class_axis=axis)
    assert nll.loss == close(client.score(x, y, class_axis=axis).loss)


def test_log_softmax_of_edge_cases(client):
    assert client.log_softmax([3, -math.inf, 3]) == close([-math.log(2), -math.inf, -math.log(2)])
    assert client.log_softmax([[0.5, 0.5]], check_input=False)[0] == close([-math.log(2)] * 2)
    assert client.log_softmax(np.zeros((0, 3))).shape == (0, 3)
    assert client.log_softmax(X).flags.writeable
