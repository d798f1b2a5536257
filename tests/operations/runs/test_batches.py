"""A batch counts once and wholly, or not at all."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import lossd
import lossd_service
from lossd import Conflict, InvalidInput, NotFound, TooLarge
from lossd.tensors import HostTensor
from lossd_service.engine import scores
from lossd_service.store.runs import ids as stored_ids
from tests.predictions import part, predictions
from tests.report_oracle import assert_same

LOGITS, LABELS = predictions(12, 3)
ROWS = {
    "logits": LOGITS,
    "labels": LABELS,
    "sample_weights": np.arange(12.0),
    "ids": np.arange(12),
    "slices": {"fold": np.arange(12) % 2},
}


def refused(run, error, match, **arguments):
    """And leaves the run as it was."""
    before = run.info(), run.report(), run.batch_ids()
    with pytest.raises(error, match=match) as caught:
        run.add(**arguments)
    assert (run.info(), run.report(), run.batch_ids()) == before
    return caught.value


def test_the_same_batch_again_changes_nothing(run):
    first, info = run.add(LOGITS, LABELS, batch_id="shard:3"), run.info()
    again = run.add(LOGITS, LABELS, batch_id="shard:3")
    assert (first.count, first.already_stored) == (12, False)
    assert again == first.model_copy(update={"already_stored": True})
    assert run.info() == info
    run.add(LOGITS, LABELS, batch_id=np.int64(4))
    assert (run.report().count, run.batch_ids()) == (24, ["4", "shard:3"])
    assert run.add(LOGITS, LABELS).batch_id != run.add(LOGITS, LABELS).batch_id
    assert run.report().count == 48


@pytest.mark.parametrize(
    "change",
    [
        {"logits": np.nextafter(LOGITS, 9)},
        {"labels": LABELS[::-1]},
        {"sample_weights": None},
        {"ids": np.arange(12)[::-1]},
        {"slices": {"fold": np.arange(12) % 3}},
        {"slices": {"other": np.arange(12) % 2}},
        {"logits": None, "log_probs": LOGITS, "check_input": False},
    ],
    ids=list,
)
def test_other_content_under_one_batch_id(run, change):
    run.add(**ROWS, batch_id="b")
    refused(run, Conflict, "'b' with other content", **ROWS | change, batch_id="b")


def test_other_soft_labels_under_one_batch_id(run):
    run.add(LOGITS[:1], [[0.8, 0.1, 0.1]], batch_id="b")
    refused(run, Conflict, "other", logits=LOGITS[:1], labels=[[0.8, 0.2, 0]], batch_id="b")


def test_a_batch_is_recognised_however_it_travels(server, http, name, monkeypatch):
    logits, labels = predictions((50, 20), 3)
    logits, ids, names = logits.astype(np.float32), np.arange(50), np.array([*"xyz"])
    url = f"/v1/runs/{name}/batches/b"
    with lossd.Client(server.url) as client:
        client.runs.create(name, classes=names).add(logits, labels, ids=ids, batch_id="b")
    with lossd.Client(server.grpc_url) as client:
        run = client.runs.get(name)
        assert run.add(logits, names[labels], ids=list(ids), batch_id="b").already_stored
    body = {"logits": logits.tolist(), "labels": labels.tolist(), "ids": ids.tolist()}
    assert http.put(url, json=body).json()["already_stored"]
    channels_first = np.ascontiguousarray(logits.swapaxes(1, 2))
    body = {
        "logits": channels_first,
        "labels": labels.astype(np.uint8),
        "ids": ids.astype(np.int16),
    }
    headers = {"content-type": "application/x-safetensors"}
    assert http.put(url, content=safetensors.numpy.save(body), headers=headers).json()[
        "already_stored"
    ]
    monkeypatch.setattr(scores, "_BLOCK_ROWS", 7)
    with lossd_service.embedded(server.data_dir, device="cpu") as client:
        assert client.runs.get(name).add(logits, labels, ids=ids, batch_id="b").already_stored


def test_the_first_row_of_an_id_stays(client, run):
    run.add(LOGITS[:8], LABELS[:8], ids=range(8))
    receipt = run.add(-LOGITS[6:], LABELS[6:], ids=range(6, 12))
    assert (receipt.count, receipt.repeats) == (4, 2)
    report = run.report()
    assert report.loss == pytest.approx(client.score([*LOGITS[:8], *-LOGITS[8:]], LABELS).loss)
    assert (report.count, report.repeats, run.info().repeats) == (12, 2, 2)
    assert client.evaluate(LOGITS, LABELS, ids=[0] * 12).count == 12


def test_a_repeated_id_with_another_label(run):
    run.add(np.eye(3) * 2, [0, 1, 2], ids=[*"abc"])
    arguments = {"logits": np.eye(3) * 2, "labels": [0, 0, 1]}
    error = refused(run, Conflict, "'b' came before with another label", ids=[*"dbe"], **arguments)
    assert error.row == 1
    refused(run, Conflict, "row 2: 'd'", ids=[*"ded"], **arguments)
    assert run.add(ids=[*"def"], **arguments).count == 3  # the refused ids were not claimed


def test_a_repeated_sample_may_be_padded_otherwise_but_not_labelled_otherwise(run):
    logits, _ = predictions((1, 5), 4)
    run.add(logits[:, :3], [[1, 2, -100]], ids=["doc"])
    assert run.add(logits, [[-100, -100, 1, 2, -100]], ids=["doc"]).repeats == 2
    for labels in ([2, 1, -100], [1, 2, 0], [1, -100, -100]):
        refused(run, Conflict, "another label", logits=logits[:, :3], labels=[labels], ids=["doc"])


def test_integer_and_text_ids_are_one_id_where_they_read_the_same(run):
    run.add(LOGITS[:2], [0, 0], ids=[7, 8])
    assert run.add(LOGITS[:3], [0, 0, 0], ids=["7", "07", "x"]).repeats == 1
    assert run.add(LOGITS[:2], [0, 0], ids=np.array([8, 2**64 - 1], np.uint64)).repeats == 1
    assert run.add(LOGITS[:2], [0, 0], ids=[8, 9]).repeats == 1
    assert sorted(run.worst().id) == ["07", str(2**64 - 1), "7", "8", "9", "x"]


@pytest.mark.parametrize("kind", [int, str])
def test_ids_whose_hashes_collide_stay_apart(embedded, name, monkeypatch, kind):
    monkeypatch.setattr(stored_ids, "hashes_of", lambda ids: np.zeros(len(ids), np.uint64))
    run = embedded.runs.create(name)
    sent = [[1, 2, 3], [4, 2, 5, 4], [6, 7, 1]]
    receipts = [run.add(LOGITS[ids], LABELS[ids], ids=[*map(kind, ids)]) for ids in sent]
    assert [receipt.count for receipt in receipts] == [3, 2, 2]
    assert sorted(run.worst().id) == [*map(kind, range(1, 8))]


def test_ids_come_in_every_batch_or_in_none(client, name):
    for first, second in [(range(12), None), (None, range(12))]:
        run = client.runs.create(name)
        run.add(LOGITS, LABELS, ids=first)
        refused(run, InvalidInput, "every batch", logits=LOGITS, labels=LABELS, ids=second)
        run.delete()  # and its ids are no part of the next run of this name


def test_other_classes_are_refused(client, run):
    run.add(LOGITS, LABELS, classes=[*"abc"])
    rows = {"logits": LOGITS, "labels": LABELS}
    refused(run, InvalidInput, "4 classes, but run", logits=np.zeros((1, 4)), labels=[0])
    refused(run, InvalidInput, "column 1 on, the batch has 'c', 'b'", **rows, classes=[*"acb"])
    frame = pd.DataFrame(LOGITS, columns=[*"xyz"])
    refused(run, InvalidInput, "'x', 'y', 'z'", logits=frame, labels=LABELS)
    refused(run, InvalidInput, "one form of label", logits=LOGITS, labels=np.eye(3)[LABELS])
    assert run.add(LOGITS[:2], ["c", "a"]).count == 2
    named = client.runs.create(f"{run.name}-named", classes=[*"abc"])
    refused(named, InvalidInput, "not those of run", **rows, classes=[*"abd"])


def test_a_bad_row_refuses_its_whole_batch(run):
    logits, labels = predictions(100_000, 3)
    logits[99_999, 1] = np.nan
    rows = {"logits": logits, "labels": labels, "ids": np.arange(100_000)}
    assert refused(run, InvalidInput, "row 99999", **rows, batch_id="b").row == 99_999
    assert run.add(**part(rows, slice(9)), batch_id="b").count == 9


def test_logits_are_doubted_only_until_some_are_accepted(run):
    like_probabilities = {"logits": [[0.2, 0.3, 0.5]], "labels": [0]}
    run.add(probs=[[0.2, 0.3, 0.5]], labels=[0])
    refused(run, InvalidInput, "probabilities", **like_probabilities)
    run.add(LOGITS, LABELS)
    assert run.add(**like_probabilities).count == 1


def test_slices_are_limited_over_the_whole_run(run):
    logits, labels = predictions(600, 3)
    run.add(logits, labels, slices={"user": np.arange(600)})
    run.add(logits, labels, slices={"user": np.arange(400, 1000)})
    row = {"logits": logits[:1], "labels": labels[:1]}
    refused(run, InvalidInput, "more than 1,000 values", **row, slices={"user": [1000]})
    many = {"user": [0]} | {f"s{number}": [0] for number in range(31)}
    run.add(**row, slices=many)
    refused(run, InvalidInput, "more than 32 slices", **row, slices={"user": [0], "more": [0]})


@pytest.mark.parametrize("batch_id", ["", "a/b", "..", "é", "x" * 201, 1.5])
def test_a_bad_batch_id(run, batch_id):
    with pytest.raises(InvalidInput, match="not a valid batch_id"):
        run.add(LOGITS, LABELS, batch_id=batch_id)


def test_the_limit_on_rows():
    with lossd_service.embedded(device="cpu", max_run_rows=20) as client:
        run, rows = client.runs.create("kept"), {"logits": LOGITS, "labels": LABELS}
        run.add(**ROWS, batch_id="b")
        refused(run, TooLarge, "at most 20 .*keep_rows=False", **rows, ids=range(20, 32))
        assert run.add(**ROWS).repeats == 12
        assert run.add(**ROWS, batch_id="b").already_stored
        without_ids = client.runs.create("without-ids")
        without_ids.add(**rows)
        refused(without_ids, TooLarge, "at most 20 rows", **rows)
        summary = client.runs.create("summary", keep_rows=False)
        assert sum(summary.add(**rows).count for _ in range(3)) == summary.report().count == 36


def test_a_run_that_is_replaced_while_a_batch_is_scored(embedded, name, monkeypatch):
    run, read = embedded.runs.create(name), HostTensor.read

    def replace_then_read(self, start, stop):
        monkeypatch.undo()
        run.delete()
        embedded.runs.create(name, label_smoothing=0.5)
        return read(self, start, stop)

    monkeypatch.setattr(HostTensor, "read", replace_then_read)
    with pytest.raises(NotFound, match="deleted while"):
        run.add(LOGITS, LABELS)
    assert run.report().count == 0


def test_eight_workers_with_overlapping_shards_and_a_reader(client, name):
    logits, labels = predictions(400)

    def work(rank):
        run = client.runs.create(name, tags={"job": "eight"})
        for start in range(rank % 4 * 100, rank % 4 * 100 + 100, 20):
            at = np.arange(start, start + 25) % 400
            run.add(logits[at], labels[at], ids=at, batch_id=f"from-{start}")
            report = run.report()
            assert report.count == sum(report.per_class.count) == sum(report.calibration.count)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    report = client.runs.get(name).report()
    assert (report.count, report.repeats) == (400, 100)
    assert_same(report.metrics, client.evaluate(logits, labels).metrics)


def test_two_servers_on_one_store_see_each_others_ids(tmp_path):
    with lossd_service.embedded(tmp_path) as one, lossd_service.embedded(tmp_path) as other:
        for _ in ("first", "of the same name"):
            runs = [client.runs.create("shared") for client in (one, other)]
            for stop in range(2, 13, 2):
                receipt = runs[stop // 2 % 2].add(**part(ROWS, slice(stop)))
                assert (receipt.count, receipt.repeats) == (2, stop - 2)
            one.runs.delete("shared")


@pytest.mark.parametrize("huge", [{"sample_weights": [1e308]}, {"logits": [-1e308]}])
def test_batches_that_could_overflow_together_are_refused(embedded, name, huge):
    """Once stored, they would fail the run's report, and so every list of runs."""
    run = embedded.runs.create(name)
    refused(run, InvalidInput, "overflow", **{"logits": [5.0], "labels": [1], **huge})
