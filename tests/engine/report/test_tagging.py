"""ids and slices, from all that users hold and through every door."""

import uuid

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch

from lossd import InvalidInput
from tests.report_oracle import predictions

ROWS = {"logits": [[3.0, -1], [2.0, -1], [1.0, -1]], "labels": [1, 1, 1]}  # the worst first
UUIDS = [uuid.UUID(int=number) for number in range(3)]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([5, 5, -1], [5, 5, -1]),
        (["é", "", "a\0😀"], ["é", "", "a\0😀"]),
        (np.array(["007", "7", "x"]), ["007", "7", "x"]),
        (pd.Series(["a", "b", "c"], index=[2, 1, 0]), ["a", "b", "c"]),
        (pd.RangeIndex(3), [0, 1, 2]),
        (torch.tensor([[1], [2], [2**62]]), [1, 2, 2**62]),
        (np.array([1, 2, 2**64 - 1], np.uint64), [1, 2, str(2**64 - 1)]),
        ([1, 2, 2**70], ["1", "2", str(2**70)]),
        ([1.0, 2.0, 3.0], [1, 2, 3]),
        ([1, "b", 3], ["1", "b", "3"]),
        (UUIDS, list(map(str, UUIDS))),
    ],
)
def test_ids(client, ids, expected):
    assert client.evaluate(**ROWS, ids=ids).worst.id == expected


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        (["b", "a", "b"], {"a": 1, "b": 2}),
        ([10, 9, 10.0], {"9": 1, "10": 2}),
        (np.array([-5, 2**60, -5]), {"-5": 2, str(2**60): 1}),
        (np.array([0.1, np.nan, np.nan], np.float32), {"0.1": 1, "(missing)": 2}),
        (np.array([True, False, True]), {"false": 1, "true": 2}),
        (torch.tensor([True, False, True]), {"false": 1, "true": 2}),
        (torch.tensor([0.5, 2, 2], dtype=torch.bfloat16), {"0.5": 1, "2": 2}),
        ([True, 1, None], {"1": 1, "(missing)": 1, "true": 1}),
        (pd.Series(["x", None, "x"], dtype="category"), {"(missing)": 1, "x": 2}),
        (pd.Series([1, None, 1], dtype="Int64"), {"1": 2, "(missing)": 1}),
    ],
)
def test_slice_values(client, values, counts):
    report = client.evaluate(**ROWS, slices={"a.b": values})
    assert [(value, part.count) for value, part in report.slices.items()] == list(counts.items())


def test_slices_answer_to_names_and_values(client):
    slices = client.evaluate(**ROWS, slices=pd.DataFrame({"n": [1, 1, 2], "m": [2, 3, 3]})).slices
    assert list(slices) == ["n=1", "n=2", "m=2", "m=3"]
    assert slices["n=1"] is slices["n"]["1"] is slices["n"][1.0] is slices[1]
    for ambiguous_or_absent in ("2", "x", (1, 2)):
        with pytest.raises(KeyError):
            slices[ambiguous_or_absent]


def test_as_json(http):
    body = {**ROWS, "ids": ["a", "b", "c"], "slices": {"new": [True, False, True]}, "top_k": 1}
    report = http.post("/v1/evaluate", json=body).raise_for_status().json()
    assert report["slices"]["true"]["worst"]["id"] == ["a", "c"]
    assert report["metrics"]["top1_accuracy"] == 0


def test_ids_name_samples_or_rows_and_follow_shifted_labels(client):
    logits, labels = np.zeros((2, 3, 4)), np.zeros((2, 3), int)
    logits[1, 1, 2] = 5
    words = [["a", "b", "c"], ["d", "e", "f"]]
    by_sample = client.evaluate(logits, labels, ids=["x", "y"], shift=True, slices={"w": words})
    assert (by_sample.worst[0].row, by_sample.worst[0].id) == (4, "y")
    assert (list(by_sample.slices), by_sample.slices["f"].worst.row) == (list("bcef"), [4])
    assert client.evaluate(logits, labels, ids=words, shift=True).worst[0].id == "f"
    assert client.evaluate(logits.transpose(0, 2, 1), labels, ids=words).worst[0].id == "e"


def test_many_slices_share_the_room_for_their_tables(embedded):
    logits, labels = predictions(0, 20_000, 300)
    report = embedded.evaluate(logits, labels, bins=1000, slices={"n": np.arange(20_000) % 200})
    part = report.slices["7"]
    assert (len(report.calibration), sum(part.calibration.count)) == (1000, 100)
    assert min(part.calibration.count) > 0
    assert part.metrics == pytest.approx(
        embedded.evaluate(logits[7::200], labels[7::200], bins=1000).metrics
    )


def test_many_text_ids_and_a_thousand_slices(client):
    logits, labels = predictions(0, 150_000, 20)
    rows = np.arange(len(labels))
    ids = [f"images/{row}.png" for row in rows.tolist()]
    report = client.evaluate(logits, labels, ids=ids, slices={"user": rows % 1000})
    assert list(report.slices) == list(map(str, range(1000)))
    for part in report, report.slices[999]:
        assert part.worst.id == [ids[row] for row in part.worst.row]
    assert len(report.model_dump_json()) < 8e6
    assert len(str(report).splitlines()) < 100


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ids": [1, 2]}, r"ids has shape \(2,\)"),
        ({"ids": ["a", None, "c"]}, "ids, row 1"),
        ({"ids": [1, 2.5, 3]}, "ids, row 1"),
        ({"ids": {"a", "b", "c"}}, "rows' order"),
        ({"ids": ["a", "b", "c" * 5000]}, "4,096 bytes"),
        ({"ids": ["a", "b", "\ud800"]}, "Unicode"),
        ({"slices": ["a", "b", "c"]}, "each slice a name"),
        ({"slices": {1: [1, 2, 3]}}, "must be text"),
        ({"slices": {"a=b": [1, 2, 3]}}, "cannot name a slice"),
        ({"slices": {"a": "abc"}}, "has shape"),
        ({"slices": {"a": [[1], [2, 3], []]}}, "regular array"),
        ({"slices": {"a": [b"x"] * 3}}, "not text, a number, a boolean or a date"),
        ({"slices": {"a": pd.timedelta_range("1D", periods=3)}}, "as text"),
        ({"slices": {str(n): [1, 2, 3] for n in range(33)}}, "more than 32 slices"),
    ],
)
def test_refusals(client, tags, cause):
    with pytest.raises(InvalidInput, match=cause):
        client.evaluate(**ROWS, **tags)


@pytest.mark.parametrize("rows", [100, 10_000])
@pytest.mark.parametrize("dtype", [int, str])
def test_more_than_a_thousand_values_are_refused(embedded, block_rows, rows, dtype):
    block_rows(rows)
    with pytest.raises(InvalidInput, match="'user' has more than 1,000 values"):
        embedded.evaluate(*predictions(0, 1001, 3), slices={"user": np.arange(1001).astype(dtype)})


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"offsets.ids": [0, 1, 2, 3]}, "needs its bytes"),
        ({"text.ids": b"abc", "offsets.ids": [0, 2, 1, 3]}, "must rise"),
        ({"text.ids": b"abc", "offsets.ids": [0, 1, 2, 4]}, "within its text"),
        ({"text.ids": b"a\xffc", "offsets.ids": [0, 1, 2, 3]}, "not UTF-8"),
        ({"ids": [0.5, 1, 2]}, "must be integers"),
        ({"slices.a": [0, 1, 0], "text.slices.a": b"x", "offsets.slices.a": [0, 1]}, "position"),
        ({"slices": [0, 1, 0]}, "Unknown tensor"),
    ],
)
def test_broken_tensors(http, tensors, cause):
    arrays = {
        name: np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.array(value)
        for name, value in (ROWS | tensors).items()
    }
    headers = {"content-type": "application/x-safetensors"}
    response = http.post("/v1/evaluate", content=safetensors.numpy.save(arrays), headers=headers)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
