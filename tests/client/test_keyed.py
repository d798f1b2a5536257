"""Per-class values in dicts and pandas objects end up with the right class, or are refused."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from lossd import InvalidInput

TABLE = pd.DataFrame({"name": ["c", "a", "b"], "id": [2, 0, 1], "weight": [3.0, 1.0, 2.0]})
SORTED, FILTERED = TABLE.sort_values("name"), TABLE[TABLE.name != "a"]
LABELS = ["b", "c", "c", "a", "c", "b"]


@pytest.mark.parametrize(
    ("values", "classes", "stored", "names"),
    [
        ({"b": 2, "a": 1}, None, [2, 1], ["b", "a"]),
        ({"b": 2, "a": 1}, ["a", "b"], [1, 2], ["a", "b"]),
        ({1: 2, 0: 1}, None, [1, 2], None),
        ({1: 2, 0: 1}, ["x", "y"], [1, 2], ["x", "y"]),
        ({0: 1, 1: 2}, [1, 0], [2, 1], [1, 0]),
        ({7: 2, 5: 1}, None, [2, 1], [7, 5]),
        (TABLE.weight, None, [3, 1, 2], None),
        (TABLE.weight, list("cab"), [3, 1, 2], list("cab")),
        (TABLE.weight, TABLE.id, [3, 1, 2], [2, 0, 1]),
        (SORTED.weight, SORTED.name, [1, 2, 3], list("abc")),
        (FILTERED.weight, FILTERED.name, [3, 2], list("cb")),
        (TABLE.set_index("name").weight, list("abc"), [1, 2, 3], list("abc")),
        (TABLE.set_index("id").weight, None, [1, 2, 3], None),
        (pd.Series({7: 2, 5: 1}), [5, 7], [1, 2], [5, 7]),
        (pd.Series(LABELS).value_counts(), list("abc"), [1, 2, 3], list("abc")),
        (pd.Series([1, 1, 0]).value_counts(), None, [1, 2], None),
        (Counter(LABELS), list("abc"), [1, 2, 3], list("abc")),
        (Counter([1, 1, 0]), None, [1, 2], None),
    ],
)
def test_values_meet_their_classes(embedded, name, values, classes, stored, names):
    entry = embedded.weights.put(name, values, classes=classes)
    assert (entry.values, entry.classes) == (stored, names)


@pytest.mark.parametrize(
    ("values", "classes", "cause"),
    [
        (SORTED.weight, None, "classes or row numbers"),
        (SORTED.weight, list("abc"), "classes or row numbers"),
        (FILTERED.weight, None, "classes or row numbers"),
        (TABLE.weight, [2, 0, 1], "classes or row numbers"),
        (pd.Series(LABELS).value_counts(), None, "a tally"),
        (Counter(LABELS), None, "a tally"),
        (Counter([0, 2]), None, "a tally"),
        ({"a": 1, "b": 2}, ["a", "c"], "keys 'a', 'b', but classes are 'a', 'c'"),
        ({"a": 1, "b": 2}, 3, "classes is 3"),
        ({"a": 1, "b": 2}, {"a", "b"}, "a set has no order"),
        ({0.5: 1}, None, "neither text nor"),
        (pd.Series([1, 2], index=["a", "a"]), None, "must not be repeated"),
    ],
)
def test_what_has_two_readings_or_none(embedded, name, values, classes, cause):
    with pytest.raises(InvalidInput, match=cause):
        embedded.weights.put(name, values, classes=classes)


S = np.array([[1, 0.25, 0.5], [0.75, 1, 0], [0.125, 0.375, 1]])
NAMED = pd.DataFrame(S, index=list("cab"), columns=list("cab"))


@pytest.mark.parametrize(
    ("matrix", "classes", "names"),
    [
        (NAMED, None, list("cab")),
        (NAMED.sort_index(), None, list("cab")),
        (NAMED.sort_index(axis=1), list("cab"), list("cab")),
        (NAMED.reset_index(drop=True), None, list("cab")),
        (pd.DataFrame(S, index=list("cab")), None, list("cab")),
        (pd.DataFrame(S), None, None),
        (pd.DataFrame(S), list("xyz"), list("xyz")),
        (pd.DataFrame(S).iloc[::-1], None, None),
        (pd.DataFrame(S, index=[9, 5, 7], columns=["9", "5", "7"]), None, ["9", "5", "7"]),
        (pd.DataFrame(S, index=[9, 5, 7], columns=[9, 5, 7]), None, [9, 5, 7]),
    ],
)
def test_a_matrix_in_a_table(embedded, name, matrix, classes, names):
    assert embedded.similarities.from_matrix(name, matrix, classes=classes).classes == names
    np.testing.assert_array_equal(embedded.similarities.matrix(name), S)


def test_a_matrix_whose_rows_and_columns_differ(embedded, name):
    with pytest.raises(InvalidInput, match="'z'"):
        embedded.similarities.from_matrix(name, NAMED.rename(index={"a": "z"}))


def test_groups_and_vectors_by_name(embedded, name):
    similarities, expected = embedded.similarities, [[1, 0, 1], [0, 1, 0], [1, 0, 1]]
    vectors = {"a": [1, 0], "c": [2, 0], "b": [0, 1]}
    for keyed in (vectors, pd.DataFrame(vectors).T):
        similarities.from_embeddings(name, keyed, classes=list("abc"))
        assert similarities.matrix(name).tolist() == expected
    similarities.from_groups(name, {"a": 7, "c": 7, "b": 8}, similarity=1, classes=list("abc"))
    assert similarities.matrix(name).tolist() == expected
