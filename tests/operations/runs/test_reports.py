"""A run's report is `evaluate`'s on its kept rows, however they were cut into batches."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lossd import InvalidInput
from lossd.tags import MISSING
from tests.predictions import part, predictions
from tests.report_oracle import assert_same

NAMES = list("abcdefg")
CASES = {
    "plain": {},
    "binary": {"classes": ["no", "yes"]},
    "ordinal": {"similarity": "ordinal", "top_k": [2, 3], "bins": 4},
    "groups": {"similarity": "groups", "classes": NAMES[::-1], "loss": "cross_entropy"},
    "weighted": {"weights": np.arange(1, 8), "label_smoothing": 0.1, "reduction": "sum"},
    "ignoring a class": {"ignore_index": 3, "worst": 50, "confusions": 3},
}


def without_repeats(report):
    notes = {name: note for name, note in report.notes.items() if name != "repeats"}
    return report.model_copy(update={"repeats": 0, "notes": notes})


@pytest.mark.parametrize("case", CASES)
def test_the_report_is_that_of_all_rows_at_once(client, name, case):
    options = dict(CASES[case])
    if options.get("similarity") == "ordinal":
        options["similarity"] = client.similarities.ordinal(name, 7, 0.4).ref
    elif "similarity" in options:
        options["similarity"] = client.similarities.from_groups(
            name, [*"xxyyzzz"], classes=NAMES
        ).ref
    logits, labels = predictions(300, len(options.get("classes", NAMES)))
    rows = {
        "logits": logits,
        "labels": labels,
        "sample_weights": np.linspace(0, 2, 300),
        "ids": np.array([f"é{row}" for row in range(300)]),
        "slices": {"fold": np.arange(300) // 70, "odd": np.arange(300) % 2 == 1},
    }
    run = client.runs.create(name, **options)
    for cut in pairwise([0, 1, 1, 120, 290, 300]):
        run.add(**part(rows, slice(*cut)))
    assert_same(run.report(by=["fold", "odd"]), client.evaluate(**rows, **options))
    expected = client.evaluate(**rows | {"slices": {"fold": rows["slices"]["fold"]}}, **options)
    assert_same(client.runs.get(name).report(by="fold"), expected)
    assert_same(run.report(), expected.model_copy(update={"slices": {}}))
    info = run.info()
    assert_same([info.loss, info.metrics], [expected.loss, expected.metrics])
    assert (info.count, info.batches, info.slices) == (expected.count, 5, ["fold", "odd"])


@settings(max_examples=40)
@given(st.data())
def test_any_batches_with_any_repeats(embedded, data):
    tokens = data.draw(st.sampled_from([(), (1,), (4,)]))
    shift = tokens == (4,) and data.draw(st.booleans())
    classes = data.draw(st.sampled_from([2, 7]))
    logits, labels = predictions((30, *tokens), classes)
    if tokens == (4,):
        labels[::3, 2:] = -100
    ids = data.draw(st.sampled_from([np.arange(30) - 9, np.arange(30).astype(str)]))
    rows = {"logits": logits, "labels": labels, "ids": ids, "slices": {"s": np.arange(30) % 4}}
    sent = data.draw(st.lists(st.lists(st.integers(0, 29), min_size=1), min_size=1, max_size=5))
    keep_rows = classes == 2 or data.draw(st.booleans())

    run = embedded.runs.create("any-batches", shift=shift, keep_rows=keep_rows)
    try:
        receipts = [run.add(**part(rows, batch), class_axis=-1) for batch in sent]
        report = run.report(by="s")
    finally:
        run.delete()

    every = [row for batch in sent for row in batch]
    kept = part(rows, list(dict.fromkeys(every)))
    assert_same(without_repeats(report), embedded.evaluate(**kept, shift=shift, class_axis=-1))
    counted = embedded.score(logits[every], labels[every], shift=shift, class_axis=-1).count
    assert report.repeats == counted - report.count == sum(r.repeats for r in receipts)
    assert report.count == sum(receipt.count for receipt in receipts)
    assert ("repeats" in report.notes) == (report.repeats > 0)


def test_samples_larger_than_a_chunk_and_a_batch_larger_than_memory_holds(embedded, name):
    logits, labels = predictions((5, 110_000), 3)
    labels[1, 5:] = -100
    rows = {"logits": logits, "labels": labels, "ids": np.array([*"vwxyz"])}
    rows["slices"] = {"half": np.arange(550_000).reshape(5, -1) % 2}
    run = embedded.runs.create(name)
    assert run.add(**part(rows, [0, 1, 0, 2, 3])).repeats == 110_000
    assert run.add(**part(rows, [3, 1, 4])).repeats == 110_005
    assert_same(without_repeats(run.report(by="half")), embedded.evaluate(**rows))
    assert_same(run.worst(), run.report().worst)


def test_many_small_batches_of_many_classes(embedded, name):
    """Their summary is too large to rewrite each time, so it lies in several pieces."""
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(24_000, 300)), random.integers(300, size=24_000)
    rows = {"logits": logits, "labels": labels, "ids": random.permutation(24_000)}
    run = embedded.runs.create(name)
    for cut in pairwise([0, *range(20_000, 24_001, 100)]):
        run.add(**part(rows, slice(*cut)))
    expected = embedded.evaluate(**rows)
    assert_same(run.report(), expected)
    for _ in ("computed", "saved"):
        [listed] = [each for each in embedded.runs.list() if each.name == name]
        assert_same(listed.metrics, expected.metrics)


def test_soft_labels_and_weights_in_only_some_batches(client, name):
    logits, labels = predictions(40)
    soft, weights = np.eye(7)[labels], np.ones(40)
    soft[20:], weights[30:] = soft[20:] * 0.65 + 0.05, 3
    run = client.runs.create(name, weights=np.arange(1, 8))
    run.add(logits[:20], soft[:20])
    run.add(logits[20:30], soft[20:30])
    run.add(logits[30:], soft[30:], sample_weights=weights[30:])
    expected = client.evaluate(logits, soft, sample_weights=weights, weights=np.arange(1, 8))
    assert_same(run.report(), expected)
    assert_same(run.worst().model_dump(), expected.worst.model_dump())


def test_rows_without_a_slice_are_its_missing_value(client, run):
    logits, labels = predictions(30)
    run.add(logits[:10], labels[:10])
    run.add(logits[10:20], labels[10:20], slices={"fold": ["a", None] * 5})
    run.add(logits[20:], labels[20:])
    folds = [None] * 10 + ["a", None] * 5 + [None] * 10
    expected = client.evaluate(logits, labels, slices={"fold": folds})
    assert_same(run.report(by="fold"), expected)
    assert_same(run.worst(where={"fold": None}), expected.slices[MISSING].worst)
    with pytest.raises(InvalidInput, match="Did you mean 'fold'"):
        run.report(by="folds")


def test_a_run_without_rows(client, run):
    assert run.add([], []).count == 0
    report = run.report(by="fold")
    assert (report.count, report.loss, report.metrics["accuracy"]) == (0, None, None)
    assert (report.class_count, run.info().class_count, len(run.worst(label=3))) == (0, None, 0)
    assert run.add(np.zeros((2, 5)), [-100, -100]).count == 0
    run.add(np.eye(5) * 3, range(5))
    assert run.add([], []).count == 0
    assert sorted(run.report().worst.row) == [2, 3, 4, 5, 6]


def test_without_rows_a_binary_run_has_no_auroc(client, name):
    run = client.runs.create(name, keep_rows=False)
    logits, labels = predictions(50, 2)
    run.add(logits, labels, slices={"fold": labels})
    report = run.report(by="fold")
    assert report.metrics["auroc"] is None
    assert "not kept" in report.notes["auroc"]
    assert report.metrics["accuracy"] == client.evaluate(logits, labels).metrics["accuracy"]
    assert report.slices[1].count == labels.sum()
    with pytest.raises(InvalidInput, match="keep_rows=False"):
        run.worst()


def test_the_worst_rows_of_a_class_a_confusion_and_a_slice(client, name):
    logits, labels = predictions(6000)
    logits[::50] = 0  # ties, which the earliest row wins
    folds, ids = np.arange(6000) % 3, np.array([f"r{row}" for row in range(6000)])
    run = client.runs.create(name, classes=["[PAD]", *NAMES[1:]])
    for at in np.split(np.arange(6000), [4500, 5900]):
        run.add(logits[at], labels[at], ids=ids[at], slices={"fold": folds[at]})
    losses, predicted = client.score(logits, labels, reduction="none").losses, logits.argmax(1)
    for wanted, among in [
        ({}, labels >= 0),
        ({"label": "[PAD]"}, labels == 0),
        ({"label": [1, "c"], "mistakes": True}, np.isin(labels, [1, 2]) & (labels != predicted)),
        ({"label": "b", "prediction": "[PAD]"}, (labels == 1) & (predicted == 0)),
        ({"where": {"fold": 2}, "prediction": 6}, (folds == 2) & (predicted == 6)),
        ({"where": {"fold": 9}}, folds == 9),
    ]:
        rows = sorted(np.flatnonzero(among), key=lambda row: -losses[row])[:60]
        worst = run.worst(**wanted, limit=60)
        assert (worst.row, worst.id) == (rows, list(ids[rows]))
        np.testing.assert_allclose(worst.loss, losses[rows])
    for label in ("z", 7, -1, "3"):
        with pytest.raises(InvalidInput, match="not one of the classes"):
            run.worst(label=label)
