"""Objects that a notebook or a pipeline has at hand."""

from datetime import date
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.preprocessing import OneHotEncoder

from lossd import Client, InvalidInput, Unavailable

LOGITS, LABELS = [[2.0, 0.0], [0.0, 3.0], [1.0, 4.0]], [0, 1, 0]
DAYS = ["2024-05-01", None, "2024-05-02T06:30"]
DAY_SLICES = {"2024-05-01", "(missing)", "2024-05-02 06:30:00"}


@pytest.mark.parametrize("frame", [pa.table, pa.record_batch])
def test_an_arrow_header_names_the_columns(embedded, frame):
    probs = frame({"dog": [0.1], "cat": [0.9]})
    assert embedded.score(probs=probs, labels=["cat"]).loss == pytest.approx(-np.log(0.9))
    one_hot = frame({"cat": [1.0], "dog": [0.0]})
    assert embedded.score(probs=probs, labels=one_hot).loss == pytest.approx(-np.log(0.9))
    with pytest.raises(InvalidInput, match="dog"):
        embedded.score(probs=probs, labels=["cat"], classes=["cat", "dog"])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array(DAYS, "datetime64[ns]"), DAY_SLICES),
        (pd.to_datetime(DAYS, format="ISO8601"), DAY_SLICES),
        (pd.Series(pd.to_datetime(DAYS, format="ISO8601")), DAY_SLICES),
        ([date(2024, 5, 1)] * 3, {"2024-05-01"}),
        (pd.period_range("2024-05", periods=1, freq="M").repeat(3), {"2024-05"}),
        (pd.cut(pd.Series([1, 7, 8]), [0, 5, 10]), {"(0, 5]", "(5, 10]"}),
    ],
)
def test_dates_and_bins_are_slices(embedded, values, expected):
    assert set(embedded.evaluate(LOGITS, LABELS, slices={"by": values}).slices) == expected


def test_paths_are_ids(embedded):
    ids = [PurePosixPath("val", f"{number}.png") for number in range(3)]
    assert embedded.evaluate(LOGITS, LABELS, ids=ids).worst[0].id == "val/2.png"


def test_an_interval_unpacks(embedded):
    interval = embedded.evaluate(LOGITS, LABELS).intervals["accuracy"]
    low, high = interval
    assert (low, high) == (interval.low, interval.high)


def test_a_dict_of_classes_is_refused_with_the_way_out(embedded):
    with pytest.raises(InvalidInput, match="list in column order"):
        embedded.score(LOGITS, LABELS, classes={0: "cat", 1: "dog"})


def test_a_column_name_may_start_like_a_list(client, tmp_path):
    (path := tmp_path / "scores.csv").write_text("[y],logit_0,logit_1\n0,2,2\n")
    assert client.evaluate_file(path, label_column="[y]").loss == pytest.approx(np.log(2))


def test_http_to_the_grpc_port_says_what_to_write(server):
    mistaken = Client(server.grpc_url.replace("grpc", "http"))
    with mistaken, pytest.raises(Unavailable, match="write grpc://"):
        mistaken.score(LOGITS, LABELS)


@pytest.mark.parametrize("column", ["dog", ["dog"]])
def test_a_lone_column_is_not_taken_for_the_other_class(client, column):
    probs = pd.DataFrame({"dog": [0.9, 0.9]})[column]
    given = {"probs": probs, "labels": ["dog", "dog"]}
    assert client.score(**given, classes=["cat", "dog"]).loss == pytest.approx(-np.log(0.9))
    with pytest.raises(InvalidInput, match=r"Pass classes=\['cat', 'dog'\]"):
        client.score(**given, classes=["dog", "cat"])


def test_a_series_that_is_one_row_is_read_by_its_index(embedded):
    row = pd.Series({"dog": 0.9, "cat": 0.1}, name="cat")
    assert embedded.score(probs=row, labels="dog").loss == pytest.approx(-np.log(0.9))
    with pytest.raises(InvalidInput, match="another order"):
        embedded.score(probs=row, labels="dog", classes=["cat", "dog"])


def test_labels_left_among_the_scores_are_refused(embedded):
    frame = pd.DataFrame(LOGITS, columns=["cat", "dog"]).assign(label=LABELS)
    with pytest.raises(InvalidInput, match="'label' of the scores holds the labels"):
        embedded.score(frame, frame.label)
    assert embedded.score(frame[["cat", "dog"]], frame.label.rename("dog")).count == 3


def test_sparse_one_hot_labels(embedded):
    one_hot = OneHotEncoder().fit_transform(np.reshape(LABELS, (-1, 1)))
    assert embedded.score(LOGITS, one_hot).loss == pytest.approx(
        embedded.score(LOGITS, LABELS).loss
    )


def test_the_name_of_a_series_of_rows_is_no_header(embedded):
    rows = pd.Series(LOGITS, name="cat")
    assert embedded.score(rows, LABELS, classes=["cat", "dog"]).count == 3


def test_a_tables_column_is_also_a_key(embedded):
    table = embedded.evaluate(LOGITS, LABELS, classes=["cat", "dog"]).per_class
    assert table["recall"] == table.recall == [0.5, 1.0]
    with pytest.raises(KeyError, match="none of the columns label, count"):
        table["cat"]
