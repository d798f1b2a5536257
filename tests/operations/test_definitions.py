"""Each kind of entry against its definition."""

import math
import re

import numpy as np
import pandas as pd
import pytest
import torch

from lossd import InvalidInput, NotFound, TooLarge
from tests import oracle

X = [[1.5, -0.5, 0.25], [-2.0, 0.75, 3.0]]


@pytest.mark.parametrize("kind", oracle.SIMILARITY_KINDS)
def test_matrices(client, name, kind):
    for count in (1, 2, 7, 40):
        names = [f"class {index}" for index in range(count)]
        arguments, log_matrix = oracle.random_similarity(np.random.default_rng(count), kind, names)
        entry = getattr(client.similarities, kind)(name, **arguments)
        assert (entry.classes, entry.class_count) == (names, count)
        assert client.similarities.get(name) == entry
        np.testing.assert_allclose(client.similarities.matrix(name), np.exp(log_matrix), atol=1e-14)


def test_a_matrix_of_many_pieces(client, name):
    client.similarities.ordinal(name, 2100, 0.99)  # 35 MB, which a server spools
    np.testing.assert_allclose(client.similarities.matrix(name), oracle.ordinal(2100, 0.99))


def test_an_uneven_tree_with_leaves_that_are_no_classes(client, name):
    edges = [("root", 0), ("root", "a"), ("a", 1), ("a", 2), ("a", "b"), ("b", "deep"), ("a", 2)]
    client.similarities.from_tree(name, pd.DataFrame(edges), classes=3)
    third = pytest.approx(1 / 3)
    assert client.similarities.matrix(name).tolist() == [[1, 0, 0], [0, 1, third], [0, third, 1]]


def test_a_tree_deeper_than_the_stack(embedded, name):
    edges = [(f"n{depth}", f"n{depth + 1}") for depth in range(4999)] + [("n4999", 0), ("n2500", 1)]
    embedded.similarities.from_tree(name, edges)
    assert embedded.similarities.matrix(name)[0, 1] == 0.5


def test_rounding_in_a_matrix_is_forgiven(client, name):
    cosines = torch.tensor([[0.996, 1.004], [-1.004, 1.004]]).bfloat16()
    client.similarities.from_matrix(name, cosines, lower_bound=0.999)
    assert client.similarities.matrix(name).tolist() == [[1, 1], [0, 1]]


def test_cosines_ignore_the_length_of_a_vector(client, name):
    client.similarities.from_embeddings(name, [[3e200, 4e200], [1e-200, 0]])
    assert client.similarities.matrix(name)[0, 1] == pytest.approx(0.6)


@pytest.mark.parametrize("kind", ["ordinal", "from_groups", "from_embeddings", "from_tree"])
def test_a_quarter_of_a_million_classes(embedded, name, kind):
    count, label = 250_000, 123_456
    index = np.arange(count)
    group, together = index // 500, index // 500 == label // 500
    if kind == "ordinal":
        arguments, row = {"classes": count, "r": 0.999}, 0.999 ** np.abs(index - label)
    elif kind == "from_groups":
        arguments, row = {"groups": group}, together / 2
    elif kind == "from_embeddings":
        arguments = {"vectors": np.stack([np.cos(group), np.sin(group)], 1)}
        row = np.cos(group - label // 500).clip(0)
    else:
        edges = [*((-1, -2 - g) for g in range(500)), *np.stack([-2 - group, index], 1).tolist()]
        arguments, row = {"edges": edges}, together / 2
    row[label] = 1
    getattr(embedded.similarities, kind)(name, **arguments)
    logits = np.random.default_rng(0).normal(size=count)
    expected = -math.log(row @ np.exp(logits) / np.exp(logits).sum())
    assert embedded.score(logits, label, similarity=name).loss == pytest.approx(expected, 1e-10)
    with pytest.raises(TooLarge, match="8,192"):
        embedded.similarities.matrix(name)


def test_weights_from_counts(client, name):
    counts, from_counts = np.array([900, 90, 10]), client.weights.from_counts
    assert from_counts(name, counts).values == pytest.approx(1000 / (3 * counts))
    for beta in (0, 0.9, 0.9999):
        raw = (1 - beta) / (1 - beta**counts)
        entry = from_counts(name, counts, scheme="effective", beta=beta)
        assert entry.values == pytest.approx(raw / raw.mean())
    score = client.score(X, [0, 2], weights=name)
    oracle.assert_matches(score, oracle.score(X, [0, 2], weights=entry.values))
    assert score.weights == entry.ref


def test_the_default_beta_is_part_of_the_definition(client, name):
    entry = client.weights.from_counts(name, [5, 1], scheme="effective")
    assert entry.definition["beta"] == 0.999
    assert client.weights.from_counts(name, [5, 1], scheme="effective", beta=0.999) == entry


@pytest.mark.parametrize("scheme", ["balanced", "effective"])
def test_a_class_that_was_never_counted_has_no_weight(client, name, scheme):
    assert client.weights.from_counts(name, [3, 0, 1], scheme=scheme).values[1] is None
    for options in ({"labels": [0, 2]}, {"labels": [0, 1], "ignore_index": 1}):
        assert client.score(X, weights=name, **options).loss > 0
    assert client.score(X, [[0.5, 0, 0.5]] * 2, weights=name).loss > 0
    for labels in ([0, 1], [[1, 0, 0], [0.9, 0.1, 0]]):
        with pytest.raises(InvalidInput, match="row 1: class 1 has a count of 0"):
            client.score(X, labels, weights=name)
    with pytest.raises(InvalidInput, match="class 1 has a count of 0"):
        client.score(X, [0, 2], weights=name, label_smoothing=0.1)


def test_a_given_weight_of_zero_is_honoured(client, name):
    client.weights.put(name, [1, 0, 2])
    score = client.score(X, [0, 1], weights=name)
    assert (score.loss, score.count, score.weight_sum) == (client.score(X[0], 0).loss, 2, 1)


UNUSABLE = [
    ("ordinal", {"classes": 3, "r": 1.1}, "r: Input should be less than or equal to 1"),
    ("ordinal", {"classes": 3, "r": math.nan}, "r: Input should be a finite number"),
    ("ordinal", {"classes": 0, "r": 0.5}, "a list of names or a count of 1 or more, not 0"),
    ("ordinal", {"classes": True, "r": 0.5}, "a list of names or a count"),
    ("ordinal", {"classes": "abc", "r": 0.5}, "a list of names or a count"),
    ("ordinal", {"classes": [], "r": 0.5}, "at least 1 item, but is []"),
    ("ordinal", {"classes": ["a", "a"], "r": 0.5}, "'a' must not be repeated"),
    ("ordinal", {"classes": ["a", "\udc80"], "r": 0.5}, "not valid Unicode"),
    ("from_matrix", {"matrix": X}, "must be square"),
    ("from_matrix", {"matrix": []}, "must be square"),
    ("from_matrix", {"matrix": [[1, 0], [2, 1]]}, "row 1, column 0 is 2"),
    ("from_matrix", {"matrix": [[1, math.nan], [0, 1]]}, "row 0, column 1 is nan"),
    ("from_matrix", {"matrix": [[0, 1], [1, 0]]}, "the diagonal must be 1"),
    ("from_matrix", {"matrix": np.eye(2), "lower_bound": 1}, "less than 1"),
    ("from_matrix", {"matrix": np.eye(2), "classes": list("abc")}, "3 classes, but the data has 2"),
    ("from_embeddings", {"vectors": [1, 2]}, "must be C × D"),
    ("from_embeddings", {"vectors": [[1, 2], [0, 0]]}, "row 1: a vector of zeros"),
    ("from_embeddings", {"vectors": [[1, math.inf]]}, "must be finite"),
    ("from_groups", {"groups": ["a", None]}, "None is neither text"),
    ("from_groups", {"groups": [0, 1], "similarity": -0.1}, "similarity"),
    ("from_tree", {"edges": [("a", 0), ("b", 0)]}, "'0' has two parents"),
    ("from_tree", {"edges": [("a", 0), ("b", 1)]}, "2 roots, 'a', 'b'"),
    ("from_tree", {"edges": [("a", "b"), ("b", "a")]}, "cycle"),
    ("from_tree", {"edges": [("r", 0), ("a", "a")]}, "cycle"),
    ("from_tree", {"edges": [("r", "a"), ("r", "b")]}, "Pass classes"),
    ("from_tree", {"edges": [("r", "a")], "classes": ["r", "a"]}, "must be leaves"),
    ("from_tree", {"edges": [("r", 0, 1)]}, "edges[0]"),
    ("put", {"values": [1, -1]}, "values[1]"),
    ("put", {"values": [1, math.inf]}, "finite"),
    ("put", {"values": []}, "at least 1 item"),
    ("from_counts", {"counts": [0, 0]}, "counts are all 0"),
    ("from_counts", {"counts": [1e308, 1e308, 1]}, "overflow"),
    ("from_counts", {"counts": [1, 2], "beta": 0.9}, "beta is for scheme='effective'"),
    ("from_counts", {"counts": [1, 2], "scheme": "effective", "beta": 1}, "less than 1"),
]


@pytest.mark.parametrize(("method", "arguments", "cause"), UNUSABLE, ids=[c[2] for c in UNUSABLE])
def test_an_unusable_definition_stores_nothing(client, name, method, arguments, cause):
    registry = client.weights if hasattr(client.weights, method) else client.similarities
    with pytest.raises(InvalidInput, match=re.escape(cause)):
        getattr(registry, method)(name, **arguments)
    with pytest.raises(NotFound):
        registry.get(name)
