"""Which class a label, a score column and an entry's row each stand for."""

import enum
import math

import numpy as np
import pandas as pd
import pytest

from lossd import InvalidInput

P = [[0.6, 0.3, 0.1], [0.2, 0.1, 0.7]]
NAMES = ["violet", "rose", "truck"]  # not in alphabetical order
ROSE_THEN_TRUCK = pytest.approx([-math.log(0.3), -math.log(0.7)])

Kind = enum.StrEnum("Kind", NAMES)


def losses(client, labels, probs=P, **options):
    return client.score(probs=probs, labels=labels, reduction="none", **options).losses.ravel()


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["rose", "truck"], NAMES),
        ([["rose"], ["truck"]], tuple(NAMES)),
        (np.array(["rose", "truck"]), np.array(NAMES)),
        (np.array(["rose", "truck"], object), pd.Index(NAMES)),
        (pd.Series(["rose", "truck"], index=[9, 4]), NAMES),
        (pd.Categorical(["rose", "truck"], categories=["truck", "rose"]), NAMES),
        (pd.DataFrame({"y": ["rose", "truck"]}), dict.fromkeys(NAMES).keys()),
        ([Kind.rose, Kind.truck], Kind),
        (["", "[é 🙂\n"], ["null", "", "[é 🙂\n"]),
        ([1, 2], NAMES),
        (["rose", 2], NAMES),
        ([1, 2], ["0", "1", "2"]),
        ([1, 2], ["164889003", "164890007", "6374002"]),
        (["2", "3"], ["1", "2", "3"]),
        ([2, 3], [1, 2, 3]),
        ([2.0, 3.0], np.array([1.0, 2.0, 3.0])),
        (["2", "3"], [1, 2, 3]),
        ([-1, 0], [1, -1, 0]),
        (pd.Categorical([20, 5]), [10, 20, 5]),
    ],
)
def test_labels_and_classes(client, labels, classes):
    assert losses(client, labels, classes=classes) == ROSE_THEN_TRUCK


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["rose", -100], {"classes": NAMES}),
        (["rose", "truck"], {"classes": NAMES, "ignore_index": 2}),
        (["2", -100], {"classes": ["1", "2", "3"]}),
        ([2, 3], {"classes": [1, 2, 3], "ignore_index": 3}),
        ([2, 0], {"classes": [1, 2, 3], "ignore_index": 0}),
        ([[0, 1, 0], [0, 0, 1]], {"classes": [1, 2, 3], "ignore_index": 3}),
        (np.array([1, 255], np.uint8), {"ignore_index": 255}),
    ],
)
def test_ignoring(client, labels, options):
    assert losses(client, labels, **options) == pytest.approx([-math.log(0.3), 0])


def test_entries_name_the_columns_and_are_matched_by_name(client, name):
    client.similarities.ordinal(name, NAMES, 0.5)
    client.weights.put(name, [5, 2, 3], classes=["truck", "violet", "rose"])
    labels, entries = ["rose", "truck"], {"similarity": name, "weights": name}
    expected = pytest.approx([-3 * math.log(0.65), -5 * math.log(0.8)])
    assert losses(client, labels, **entries) == expected
    rolled = {"probs": np.roll(P, 1, axis=1), "classes": np.roll(NAMES, 1)}
    assert losses(client, labels, **rolled, **entries) == expected
    by_the_weights_order = losses(client, labels, rolled["probs"], weights=name)
    assert by_the_weights_order / [3, 5] == ROSE_THEN_TRUCK


@pytest.mark.parametrize("option", ["similarity", "weights"])
def test_a_mismatch_lists_the_names(client, name, option):
    client.similarities.ordinal(name, NAMES, 0.5)
    client.weights.put(name, [1, 2, 3], classes=NAMES)
    with pytest.raises(InvalidInput, match=f"scores: 'lorry'. Only in {name}@1: 'truck'"):
        losses(client, [0, 1], classes=["violet", "rose", "lorry"], **{option: name})


@pytest.mark.parametrize("pattern", ["{}", "p_{}", "{}_score", "P({})"])
def test_a_tables_header_names_its_columns(client, name, pattern):
    client.weights.put(name, [1, 1, 1], classes=sorted(NAMES))
    table = pd.DataFrame(P, columns=map(pattern.format, NAMES))
    assert losses(client, ["rose", "truck"], table, weights=name) == ROSE_THEN_TRUCK
    assert losses(client, ["rose", "truck"], table, classes=NAMES) == ROSE_THEN_TRUCK
    with pytest.raises(InvalidInput, match="another order than the table's columns"):
        losses(client, ["rose", "truck"], table, classes=sorted(NAMES))


def test_a_header_alone_names_the_classes(client):
    assert losses(client, ["rose", "truck"], pd.DataFrame(P, columns=NAMES)) == ROSE_THEN_TRUCK


def test_names_that_start_alike_are_not_taken_for_a_prefix(client, name):
    client.weights.put(name, [1, 1, 1], classes=["cab", "car", "cat"])
    table = pd.DataFrame(P, columns=["p_cat", "p_cab", "p_car"])
    assert losses(client, ["cab", "car"], table, weights=name) == ROSE_THEN_TRUCK


@pytest.mark.parametrize("header", [None, ["x", "y", "z"], ["p", "p", "p"]])
def test_a_header_that_names_no_class_is_read_by_position(client, header):
    table = pd.DataFrame(P, columns=header)
    assert losses(client, ["rose", "truck"], table, classes=NAMES) == ROSE_THEN_TRUCK
    assert losses(client, [1, 2], table) == ROSE_THEN_TRUCK


@pytest.mark.parametrize(
    "header", [["violet", "rose", "lorry"], ["Violet", "Rose", "Truck"], ["rose", "rose", "truck"]]
)
def test_a_header_that_nearly_names_the_classes_is_refused(client, name, header):
    client.similarities.ordinal(name, sorted(NAMES), 0.5)
    with pytest.raises(InvalidInput, match=rf"\('{header[0]}', .* do not match the classes"):
        losses(client, ["rose", "truck"], pd.DataFrame(P, columns=header), similarity=name)


@pytest.mark.parametrize("prefix", [None, "label"])
def test_one_hot_tables_are_matched_by_name(client, prefix):
    labels = pd.get_dummies(pd.Categorical(["rose", "truck"], sorted(NAMES)), prefix=prefix)
    assert losses(client, labels, classes=NAMES) == ROSE_THEN_TRUCK
    assert losses(client, labels, pd.DataFrame(P, columns=NAMES)) == ROSE_THEN_TRUCK


def test_weights_keyed_by_name(client):
    weights = {"truck": 5, "rose": 3, "violet": 2}
    for keyed in (weights, pd.Series(weights), {2: 5, 0: 2, 1: 3}):
        assert losses(client, [1, 2], classes=NAMES, weights=keyed) / [3, 5] == ROSE_THEN_TRUCK
    with pytest.raises(InvalidInput, match="pass classes"):
        losses(client, [1, 2], weights=weights)
