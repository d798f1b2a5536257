"""Bad input is refused with its cause and its row, through each door."""

import math
import re

import numpy as np
import pytest

import lossd_service
from lossd import InvalidInput, TooLarge

X = [[1.5, -0.5, 0.25], [-2.0, 0.75, 3.0], [0.5, 4.0, -1.0]]
P = [[0.5, 0.25, 0.25], [0.1, 0.2, 0.7], [0.0, 1.0, 0.0]]
Y = [0, 2, 1]
NAN, INF = math.nan, math.inf


def second_row(field, row, others=None):
    """Arguments whose only fault is in row 1."""
    others = others or {"logits": X, "probs": P, "log_probs": [[-math.log(3)] * 3] * 3}[field]
    scores = {} if field in ("labels", "sample_weights") else {"logits": None}
    return {**scores, field: [others[0], row, others[2]]}


def refusal(client, arguments, cause):
    with pytest.raises(InvalidInput, match=re.escape(cause)) as caught:
        client.score(**{"logits": X, "labels": Y, **arguments})
    assert len(str(caught.value)) < 400
    return caught.value


IN_ROW_1 = [
    (second_row("logits", [0, NAN, 1]), "column 1 is NaN"),
    (second_row("logits", [0, 1, INF]), "column 2 is inf"),
    (second_row("logits", [-INF] * 3), "every score is -inf"),
    (second_row("logits", [0, NAN, 1]) | {"check_input": False}, "NaN"),
    (second_row("logits", [0, NAN, 1]) | {"sample_weights": [1, 0, 1]}, "NaN"),
    (second_row("logits", [0, 1]), "found 2 values where row 0 has 3"),
    (second_row("logits", 7), "found 7 where row 0 has 3 values"),
    (second_row("logits", [0, "high", 1]), "'high' is not a number"),
    (second_row("probs", [0.6, -0.1, 0.5]), "column 1 is -0.1"),
    (second_row("probs", [0.5, 0.5, 0.06]), "sum to 1.06"),
    (second_row("probs", [0.5, 0.44, 0]), "sum to 0.94"),
    (second_row("probs", [20, 30, 50]), "sum to 100"),
    (second_row("probs", [0, -INF, 1]), "-inf"),
    (second_row("probs", [0, 0, 0]) | {"check_input": False}, "sum to 0"),
    (second_row("probs", [2, 0, -1]) | {"check_input": False}, "negative probability"),
    (second_row("log_probs", [0, 0, 0]), "sum to 3"),
    (second_row("log_probs", [-INF] * 3) | {"loss": "nll"}, "every score is -inf"),
    (second_row("logits", X[1], [[0, -INF, -INF]] * 3) | {"loss": "nll"}, "nll reads log-prob"),
    (second_row("probs", 1.2, [0.5] * 3) | {"labels": [0, 1, 0]}, "1.2 is out of range for binary"),
    (second_row("probs", -0.2, [0.5] * 3) | {"labels": [0, 1, 0]}, "-0.2 is out of range"),
    (second_row("log_probs", 0.2, [-1] * 3) | {"labels": [0, 1, 0]}, "0.2 is out of range"),
    (second_row("logits", INF, [2] * 3) | {"labels": [0, 1, 0]}, "inf"),
    ({"labels": [0, 3, 1]}, "3 is out of range: there are 3 classes"),
    ({"labels": [0, -1, 1]}, "-1 is out of range"),
    ({"labels": [0, -100, 1], "ignore_index": 255}, "ignore_index is 255"),
    ({"labels": np.array([0, 156, 1], np.uint8)}, "156 is out of range"),  # -100 as a byte
    ({"labels": np.array([0, 2**64 - 100, 1], np.uint64)}, f"{2**64 - 100} is out of range"),
    ({"labels": [0, 2**70, 1]}, "not a class name or index"),
    ({"labels": [0, 1.5, 1]}, "1.5 is not a class index"),
    ({"labels": [0, NAN, 1]}, "NaN is not a class index"),
    ({"labels": [0, INF, 1]}, "inf is not a class index"),
    ({"labels": [0, None, 1]}, "None is not a class name"),
    ({"labels": [0, "cat", 1]}, "'cat' is a name, so pass classes"),
    ({"labels": ["a", "A", "b"], "classes": ["a", "b", "c"]}, "'A' is not one of the classes"),
    ({"labels": ["a", NAN, "b"], "classes": ["a", "b", "c"]}, "not a class name"),
    ({"labels": [1, 0, 2], "classes": [1, 2, 3]}, "0 is not one of the classes (1, 2, 3)"),
    ({"logits": [2, -1, 3], "labels": [0, 0.3, 0.7]}, "0.3 is not a class index"),
    (second_row("labels", [0, 0, 0], P), "must sum to 1, not to 0"),
    (second_row("labels", [1, 1, 0], P), "must sum to 1, not to 2"),
    (second_row("labels", [1.5, -0.5, 0], P), "-0.5 is not a probability"),
    (second_row("labels", [1, NAN, 0], P), "NaN is not a probability"),
    (
        second_row("labels", P[0], [P[2]] * 3) | {"loss": "nll", "check_input": False},
        "soft labels are for cross_entropy, not for nll",
    ),
    (second_row("labels", P[0], [P[2]] * 3) | {"ignore_index": 0}, "cannot be ignored by class"),
    ({"sample_weights": [1, -1, 1]}, "-1 is not a finite weight"),
    ({"sample_weights": [1, NAN, 1]}, "NaN is not a finite weight"),
    ({"sample_weights": [1, INF, 1]}, "inf is not a finite weight"),
]


@pytest.mark.parametrize(("arguments", "cause"), IN_ROW_1, ids=[cause for _, cause in IN_ROW_1])
def test_a_faulty_row(client, arguments, cause):
    error = refusal(client, arguments, cause)
    assert error.row == 1
    assert "row 1" in str(error)


WHOLE = [
    ({"logits": None}, "exactly one of logits, log_probs and probs; found none"),
    ({"probs": P}, "found logits and probs"),
    ({"labels": None}, "labels is required"),
    ({"logits": P}, "look like probabilities"),
    ({"logits": [P[0], [9, 9, 9]], "labels": [0, -100]}, "Pass them as probs"),
    ({"logits": [0, 1] * 4, "labels": [0, 1] * 4}, "lies in [0, 1]"),
    ({"logits": 1.0, "labels": 0}, "a single number"),
    ({"logits": np.zeros((3, 0))}, "no classes"),
    ({"logits": np.ones((3, 3), complex)}, "real numbers, not complex128"),
    ({"logits": {"logits": X}}, "must be an array or a list"),
    ({"logits": np.ma.masked_less(X, 0)}, "masked values"),
    ({"labels": [0, 1]}, "Labels of shape (2,) do not fit scores of shape (3, 3)"),
    ({"labels": np.array([b"a", b"b", b"c"])}, "decode them"),
    ({"labels": [list("abc")] * 3, "classes": list("abc")}, "numbers, not names"),
    ({"logits": [X], "labels": [Y]}, "Pass class_axis"),
    ({"logits": [X], "labels": [P]}, "Pass class_axis"),
    ({"class_axis": 2}, "class_axis is 2"),
    ({"logits": X[0], "labels": 0, "shift": True}, "shift needs a sequence"),
    ({"classes": ["1", "2", "3"]}, "could be names or column indices"),
    ({"classes": ["2", "1", "0"]}, "could be names or column indices"),
    ({"classes": ["1.0", "2.0", "3.0"]}, "could be names or column indices"),
    ({"classes": ["a", "b"]}, "2 classes, but the scores have 3"),
    ({"classes": ["a", "b", "a"]}, "'a' must not be repeated"),
    ({"classes": ["a", "b", 3]}, "either text or integers"),
    ({"classes": {"a", "b", "c"}}, "a set has no order"),
    ({"classes": ["a", "b", "\ud800"]}, "not valid Unicode"),
    ({"weights": [1, 2]}, "2 classes, but the scores have 3"),
    ({"weights": [[1, 2, 3]]}, "one value per class"),
    ({"weights": [1, -2, 3]}, "weights[1] is -2"),
    ({"weights": [1, 2, NAN]}, "weights[2] is NaN"),
    ({"weights": [1e308] * 3}, "overflow"),
    ({"sample_weights": [1, 2]}, "sample_weights have shape (2,)"),
    ({"loss": "simloss"}, "simloss needs a similarity"),
    ({"loss": "hinge"}, "'cross_entropy', 'nll' or 'simloss'"),
    ({"loss": "nll", "label_smoothing": 0.1}, "label_smoothing is for cross_entropy"),
    ({"similarity": "any", "label_smoothing": 0.1}, "not for simloss"),
    ({"similarity": np.eye(3)}, "pass the name of a stored entry"),
    ({"similarity": "age@latest"}, "nor name@version"),
    ({"label_smoothing": 1.5}, "label_smoothing"),
    ({"epsilon": -1e-8}, "epsilon"),
    ({"reduction": "avg"}, "'mean', 'sum' or 'none'"),
    ({"weight": [1, 2, 3]}, "Did you mean 'weights'?"),
]


@pytest.mark.parametrize(("arguments", "cause"), WHOLE, ids=[cause for _, cause in WHOLE])
def test_a_faulty_request(client, arguments, cause):
    assert refusal(client, arguments, cause).row is None


@pytest.mark.parametrize(
    "arguments",
    [
        {"logits": [P[0], P[1], X[2]]},
        {"logits": P, "check_input": False},
        {"logits": [0.5] * 7, "labels": [0] * 7},
        {"logits": [0.5] * 8 + [1.01], "labels": [0] * 9},
        {"logits": None, "probs": [[0.5, 0.55, 0], [0, 0.5, 0.45], P[0]]},
        {"logits": None, "probs": [P[0], [NAN, -1, 9], P[0]], "labels": [0, -100, 1]},
        {"labels": [0, -100, 1], "sample_weights": [1, NAN, 1]},
    ],
)
def test_what_only_borders_on_a_fault_is_scored(client, arguments):
    assert 0 < client.score(**{"logits": X, "labels": Y, **arguments}).loss < 10


def test_the_first_fault_of_a_long_request_is_named_with_its_position(client):
    logits, labels = np.zeros((2, 3, 50_000), np.float32), np.zeros((2, 50_000), np.int8)
    logits[1, 2, [20_000, 49_999]] = NAN
    error = refusal(client, {"logits": logits, "labels": labels}, "row 70000 (at [1, 20000])")
    assert error.row == 70_000


def test_one_real_row_in_a_later_block_vouches_for_the_logits(client):
    logits, labels = np.full((70_000, 2), 0.5), np.zeros(70_000, int)
    refusal(client, {"logits": logits, "labels": labels}, "look like probabilities")
    logits[-1] = 3
    assert client.score(logits, labels).loss == pytest.approx(math.log(2))


def test_under_shift_a_fault_is_named_where_it_lies(client):
    assert refusal(client, {"labels": [0, 1, 7], "shift": True}, "7 is out of range").row == 2
    assert refusal(client, second_row("logits", [NAN] * 3) | {"shift": True}, "NaN").row == 1


def test_entries_that_do_not_fit(client, name):
    client.similarities.ordinal(name, 8, 0.5)
    refusal(client, {"similarity": name}, f"{name}@1 has 8 classes, but the scores have 3")
    refusal(client, {"similarity": name, "logits": [1, 2, 3]}, "a binary task")
    client.similarities.ordinal(name, 3, 0.5)
    refusal(client, {"similarity": name, "labels": P}, "not for simloss")


@pytest.mark.parametrize(
    ("logits", "cause"),
    [
        ([[0, 1], [NAN, 1]], "row 1: the score in column 0 is NaN"),
        ([[0, 2], [-INF, -INF]], "row 1: every score is -inf"),
        (P, "look like probabilities"),
        (np.zeros((2, 0)), "no classes"),
        (3.0, "shape ()"),
    ],
)
def test_log_softmax(client, logits, cause):
    with pytest.raises(InvalidInput, match=re.escape(cause)):
        client.log_softmax(logits)


def test_limits_name_their_setting():
    with lossd_service.embedded(max_classes=4, max_dense_classes=2, max_entry_bytes=64) as client:
        client.similarities.ordinal("three", 3, 0.5)
        for setting, call in [
            ("MAX_CLASSES", lambda: client.score([[1, 2, 3, 4, 5]], [0])),
            ("MAX_CLASSES", lambda: client.log_softmax([1, 2, 3, 4, 5])),
            ("MAX_CLASSES", lambda: client.similarities.ordinal("big", 10**15, 0.5)),
            ("MAX_CLASSES", lambda: client.weights.put("big", [1] * 5)),
            ("MAX_DENSE_CLASSES", lambda: client.similarities.from_matrix("big", np.eye(3))),
            ("MAX_DENSE_CLASSES", lambda: client.similarities.matrix("three")),
            ("MAX_ENTRY_BYTES", lambda: client.similarities.from_embeddings("big", np.eye(3))),
        ]:
            with pytest.raises(TooLarge, match=f"LOSSD_{setting}"):
                call()
        assert [entry.name for entry in client.similarities.list()] == ["three"]
