"""Batches that arrive as records, as any program may send them."""

import numpy as np
import pytest
from scipy.special import softmax

from lossd import Conflict, InvalidInput, NotFound
from lossd.api.runs import ADD_RECORDS
from lossd.calls import make_call
from tests.predictions import predictions
from tests.report_oracle import assert_same

LOGITS, LABELS = predictions(40, classes=4)


def records(logits=LOGITS, labels=LABELS, **changes):
    probs, rows = softmax(logits, axis=1), np.arange(len(labels))
    losses = -np.log(probs[rows, labels])
    return {
        "fingerprint": "0123456789abcdef",
        "rows": len(labels),
        "class_count": logits.shape[1],
        "row": rows,
        "label": labels,
        "prediction": probs.argmax(1),
        "rank": (probs > probs[rows, labels, None]).sum(1),
        "confidence": probs.max(1),
        "brier": ((probs - np.eye(logits.shape[1])[labels]) ** 2).sum(1),
        "cross_entropy": losses,
        "loss": losses,
    } | changes


def send(client, name, batch_id, arguments):
    call = make_call(ADD_RECORDS.options, arguments).at(name=name, batch_id=batch_id)
    return client._transport.call(ADD_RECORDS, call)


def spoiled(name, value, usual=None):
    column = np.array(records()[name] if usual is None else usual, float)
    column[7] = value
    return {name: column}


def test_records_give_the_report_of_their_scores(client, name):
    tags = {"ids": [f"id{at}" for at in range(40)], "slices": {"fold": np.arange(40) % 3}}
    run = client.runs.create(name)
    assert send(client, name, "a", records(**tags, run_created_at=run.created_at)).count == 40
    assert_same(run.report(by="fold"), client.evaluate(LOGITS, LABELS, **tags))


def test_the_same_input_counts_once_whatever_the_device_or_the_batch_id(client, name):
    run = client.runs.create(name)
    send(client, name, "a", records())
    rounded = records(loss=records()["loss"].astype(np.float32), device="cuda:1")
    assert send(client, name, "a", rounded).already_stored
    assert send(client, name, "b", rounded).already_stored
    with pytest.raises(Conflict, match="other content"):
        send(client, name, "a", records(fingerprint="f" * 16))
    assert run.info().count == 40


def test_records_for_a_deleted_run_do_not_reach_its_successor(client, name):
    first = client.runs.create(name)
    first.delete()
    client.runs.create(name, bins=3)
    with pytest.raises(NotFound, match="deleted"):
        send(client, name, "a", records(run_created_at=first.created_at))


FAULTS = [
    (spoiled("row", 6), r"row\[7\] is 6.*above the one before"),
    (spoiled("row", 7.5), r"row\[7\].*whole number"),
    ({"rows": 39}, r"row\[39\].*0 to 38"),
    (spoiled("label", 4), r"label\[7\].*0 to 3"),
    (spoiled("prediction", -1), r"prediction\[7\]"),
    (spoiled("rank", records()["rank"][7] == 0), r"rank\[7\].*just where"),
    (spoiled("confidence", 1.5), r"confidence\[7\]"),
    (spoiled("brier", np.nan), r"brier\[7\]"),
    (spoiled("cross_entropy", -1), r"cross_entropy\[7\]"),
    (spoiled("loss", np.nan), r"loss\[7\]"),
    (spoiled("loss", -np.inf), r"loss\[7\]"),
    (spoiled("loss", 1e308), r"loss\[7\].*summed"),
    (spoiled("weight", -1, np.ones(40)), r"weight\[7\]"),
    (spoiled("weight", np.inf, np.ones(40)), r"weight\[7\]"),
    (spoiled("sample", 2, np.arange(40)), r"sample\[7\]"),
    ({"loss": None}, "loss is required"),
    ({"brier": np.zeros(39)}, r"brier must have one value for each record"),
    ({"row": np.arange(40).reshape(4, 10)}, "row must have one value"),
    ({"simloss": np.ones(40)}, "only for a run that has a similarity"),
    ({"soft": np.ones(40, bool)}, "only for label_rows"),
    ({"class_count": 5}, "has 5 classes"),
    ({"classes": list("abcd")}, "classes are not those"),
    ({"label_rows": True}, "one form of label"),
    ({"ids": np.arange(39)}, "ids has shape"),
    ({"ids": np.arange(40)}, "no ids"),
    ({"ids": np.arange(40), "rows_per_id": 2}, "ids must be the same"),
    ({"ids": np.arange(40), "rows_per_id": 7}, "multiple of rows_per_id"),
    ({"slices": {"a=b": np.zeros(40)}}, "cannot name a slice"),
    ({"device": "<b>"}, "device"),
]


def test_bad_records_are_refused_by_name_and_change_nothing(client, name):
    run = client.runs.create(name)
    run.add(LOGITS, LABELS)
    before = run.info()
    for changes, cause in FAULTS:
        with pytest.raises(InvalidInput, match=cause):
            send(client, name, "bad", records(**changes))
    assert run.info() == before


def test_records_must_fit_the_options_of_the_run(embedded, name):
    embedded.similarities.ordinal(name, classes=4, r=0.5)
    embedded.weights.from_counts(name, [1, 0, 1, 1])
    for number, (options, cause) in enumerate(
        [
            ({"similarity": name}, "simloss is required"),
            ({"ignore_index": 2}, "does not ignore"),
            ({"weights": name}, "a class that has a weight"),
        ]
    ):
        embedded.runs.create(f"{name}-{number}", **options)
        with pytest.raises(InvalidInput, match=cause):
            send(embedded, f"{name}-{number}", "a", records())


def test_a_fault_between_two_chunks_is_found(embedded, name):
    long = records(*predictions(70_000, classes=3))
    long["row"][1 << 16] -= 1
    run = embedded.runs.create(name)
    with pytest.raises(InvalidInput, match=r"row\[65536\]"):
        send(embedded, name, "a", long)
    assert run.info().count == 0
