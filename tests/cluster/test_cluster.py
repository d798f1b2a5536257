"""Jobs on a real cluster of two worker processes, against the same jobs in one process."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import distributed
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from scipy.special import softmax

from lossd import Client, Conflict, InvalidInput, NotFound
from lossd_service.cli import main
from lossd_service.cluster import evaluate_files
from lossd_service.cluster.session import Session
from tests.clusters import local_cluster
from tests.predictions import predictions
from tests.report_oracle import assert_same
from tests.servers import Server

TOKEN = "a-token-that-must-stay-secret"
CLASSES = ["ant", "bee", "cat", "dog"]
TAGS = {"id_column": "name", "slice_columns": ["fold"]}
SMALL = {"shard_bytes": 1}  # a shard for each row group


@pytest.fixture(scope="module")
def dask():
    with local_cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guarded"), token=TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def remote(guarded):
    with Client(guarded.url, token=TOKEN) as client:
        yield client


def table(rows, seed=0, classes=CLASSES, change=lambda logits: logits):
    logits, labels = predictions(rows, len(classes), seed)
    logits = change(logits)
    return pa.table(
        {
            "name": pa.array([f"{seed}-{row}" for row in range(rows)], pa.string()),
            "fold": (np.arange(rows) + seed) % (3 + seed % 2),
            "label": pa.array(np.array(classes)[labels].tolist(), pa.string()),
            **{f"logit_{name}": logits[:, at].copy() for at, name in enumerate(classes)},
        }
    )


def save(path, rows, group=100):
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(rows, path)
    else:
        pyarrow.parquet.write_table(rows, path, row_group_size=group)
    return path


@pytest.fixture
def shards(tmp_path):
    """Uneven, with an empty one first and another between, and one that is not Parquet."""
    sizes = {"a.parquet": 0, "b.parquet": 950, "c.csv": 333, "d.parquet": 0, "e.parquet": 1}
    return [save(tmp_path / n, table(size, seed)) for seed, (n, size) in enumerate(sizes.items())]


def assert_same_run(found, expected):
    assert_same(*({**report.to_dict(), "read": None} for report in (found, expected)))


def parcels(dask):
    held = dask.run(lambda dask_worker: [n for n in dask_worker.plugins if n.startswith("lossd")])
    return [name for names in held.values() for name in names]


def test_the_report_is_that_of_one_process(dask, embedded, shards, tmp_path):
    options = {**TAGS, "auroc": True, "temperature": True, "weights": [1, 2, 3, 4], "worst": 50}
    seen = []
    found = evaluate_files(
        tmp_path / "*.*", dask, **SMALL, **options, progress=lambda *told: seen.append(told)
    )
    assert_same(found, embedded.evaluate_file(shards, **options))
    assert found.slices[1].count == found.slices["1"].count
    size = sum(path.stat().st_size for path in shards)
    assert (len(seen), seen[-1]) == (14, (size, size))
    assert parcels(dask) == []


def test_each_kind_of_entry_reaches_the_workers(dask, remote, shards, name):
    random, named = np.random.default_rng(0), {"classes": CLASSES[::-1]}
    edges = [("all", "small"), ("all", "cat"), ("all", "dog"), ("small", "ant"), ("small", "bee")]
    matrix = np.maximum(random.uniform(size=(4, 4)), np.eye(4))
    registry = remote.similarities
    others = [
        registry.from_matrix(f"{name}m", matrix, lower_bound=0.2, **named).name,
        registry.from_embeddings(f"{name}e", random.normal(size=(4, 3))).name,
        registry.from_groups(f"{name}g", [0, 0, 1, 1]).name,
    ]
    registry.from_tree(name, edges, **named)
    remote.weights.from_counts(name, [5, 1, 2, 9], scheme="effective", **named)
    for options in ({"similarity": name, "similarities": others}, {"ordinal": 0.4}):
        found = evaluate_files(shards, dask, client=remote, weights=name, **options)
        assert_same(found, remote.evaluate_file(shards, weights=name, **options))
    with pytest.raises(NotFound, match="nowhere"):
        evaluate_files(shards, dask, client=remote, similarity="nowhere")


def test_a_similarity_goes_to_each_worker_once(dask, embedded, shards, name):
    vectors = np.random.default_rng(0).normal(size=(4, 50_000))
    embedded.similarities.from_embeddings(name, vectors)
    seen = []

    def look(done, total):
        tasks = dask.run_on_scheduler(
            lambda dask_scheduler: [
                sys.getsizeof(t.run_spec) for t in dask_scheduler.tasks.values()
            ]
        )
        seen.append((len(parcels(dask)), max(tasks, default=0)))

    evaluate_files(shards, dask, client=embedded, similarity=name, progress=look, **SMALL)
    assert {count for count, _ in seen} == {2 * 3}  # the brief, the entry and the plan
    assert max(size for _, size in seen) < vectors.nbytes / 20


def test_sequences_with_labels_apart(dask, remote, tmp_path, name):
    files = {"scores": [], "labels": []}
    for seed, samples in enumerate((7, 3, 30)):
        logits, labels = predictions((samples, 6), 5, seed)
        labels[:, 2] = labels[: 3 * (seed == 1)] = -100  # the second file is all ignored
        for (kind, paths), array in zip(files.items(), (logits, labels), strict=True):
            np.save(path := tmp_path / f"{kind}{seed}.npy", array)
            paths.append(path)
    expected = remote.evaluate_file(files["scores"], files["labels"], shift=True)
    job = tmp_path / "scores*", dask, tmp_path / "labels*"
    assert_same(evaluate_files(*job, shift=True), expected)
    assert_same_run(evaluate_files(*job, shift=True, client=remote, run=name), expected)


def test_only_the_workers_open_a_url(dask, embedded, shards, tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "all.zip", "w") as packed:
        for path in shards:
            packed.write(path, path.name)
        packed.writestr(".hidden.crc", "not a shard")
    found = evaluate_files(f"zip://*::file://{archive}", dask, **SMALL)
    assert_same_run(found, embedded.evaluate_file(shards))

    data = shards[1].read_bytes()
    dask.run(lambda: __import__("fsspec").filesystem("memory").pipe("/only/b.parquet", data))
    found = evaluate_files("memory://only/*.parquet", dask, **SMALL)
    assert_same_run(found, embedded.evaluate_file(shards[1]))
    with pytest.raises(InvalidInput, match=r"read memory://only/gone\.parquet: No such file"):
        evaluate_files("memory://me:secret@only/gone.parquet?signature=secret", dask)


def test_exact_auroc_needs_a_run(dask, remote, tmp_path, name):
    paths = [save(tmp_path / f"{n}.parquet", table(250, n, CLASSES[:2])) for n in range(2)]
    expected = remote.evaluate_file(paths)
    found = evaluate_files(paths, dask)
    assert found.metrics["auroc"] is None
    assert "--run" in found.notes["auroc"]
    assert_same_run(evaluate_files(paths, dask, client=remote, run=name, **SMALL), expected)


def test_logits_are_judged_over_the_whole_job(dask, remote, tmp_path, name):
    def as_probs(logits):
        return softmax(logits, axis=1)

    suspect = [save(tmp_path / f"{n}.parquet", table(9, n, change=as_probs)) for n in range(2)]
    for into in ({}, {"client": remote, "run": name}):
        with pytest.raises(InvalidInput, match=r"look like probabilities.*--input probs"):
            evaluate_files(suspect, dask, **into)
    assert remote.runs.get(name).info().batches == 0
    paths = [*suspect, save(tmp_path / "real.parquet", table(9, 2))]
    for into in ({}, {"client": remote, "run": name}):
        assert_same_run(evaluate_files(paths, dask, **into), remote.evaluate_file(paths))


def test_a_broken_shard_fails_the_job_as_in_one_process(dask, remote, shards, tmp_path, name):
    def with_nan(logits):
        logits[731, 2] = np.nan
        return logits

    broken = save(tmp_path / "nan.parquet", table(800, 9, change=with_nan))
    with pytest.raises(InvalidInput, match=r"nan\.parquet, row 731 .*logit_cat") as expected:
        remote.evaluate_file([*shards, broken])
    for into in ({}, {"client": remote, "run": name}):
        with pytest.raises(InvalidInput) as found:
            evaluate_files([*shards, broken], dask, **SMALL, **into)
        assert str(found.value) == str(expected.value)
    (cut := tmp_path / "cut.parquet").write_bytes(shards[1].read_bytes()[:-20])
    other = save(tmp_path / "other.parquet", table(5, classes=list("wxyz")))
    for path, cause in ((cut, "damaged"), (other, "no column"), (tmp_path / "no*", "No such")):
        with pytest.raises(InvalidInput, match=cause) as found:
            evaluate_files([*shards, path], dask)
        assert str(path) in str(found.value)
    assert parcels(dask) == []


def test_a_run_gets_each_shard_once_however_often_the_job_starts(dask, remote, shards, name):
    options = {**TAGS, "ordinal": 0.5}

    def start(paths, **changes):
        return evaluate_files(paths, dask, client=remote, run=name, **SMALL | options | changes)

    assert "added 950 rows from 10 of 11 shards" in start(shards[:2]).read[-1]
    found = start(shards)
    assert "added 334 rows from 2 of 14 shards; skipped 10" in found.read[-1]
    assert_same_run(found, remote.runs.add_files(f"{name}-alone", shards, **options))

    os.utime(shards[1], (0, 0))
    shards[2] = shards[2].rename(shards[2].with_name("moved.csv"))
    again = start(shards)
    assert "added 0 rows from 0 of 14 shards; skipped 1 " in again.read[-1]
    assert_same_run(again, found)
    for changes in ({"shard_bytes": 1 << 20}, {"slice_columns": None}):
        with pytest.raises(Conflict, match=r"b\.parquet.*in another way"):
            start(shards, **changes)
    with pytest.raises(Conflict, match="added with --dask"):
        remote.runs.add_files(name, shards, **options)
    with pytest.raises(Conflict, match="added without --dask"):
        evaluate_files(shards, dask, client=remote, run=f"{name}-alone", **options)
    assert remote.runs.get(name).info().count == 1284


@pytest.mark.parametrize("row", [0, 10_000])
def test_a_changed_file_is_noticed_before_anything_is_added(dask, remote, tmp_path, name, row):
    """In the middle of a file, a change shows neither in its size nor at its ends."""
    logits, labels = predictions(20_000)
    np.save(scores := tmp_path / "scores.npy", logits)
    np.save(truth := tmp_path / "labels.npy", labels)
    evaluate_files(scores, dask, truth, client=remote, run=name)
    before = scores.stat()
    logits[row, 0] += 1
    np.save(scores, logits)
    os.utime(scores, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.save(new := tmp_path / "new.npy", logits + 1)
    with pytest.raises(Conflict, match=r"scores\.npy, but the file has changed"):
        evaluate_files([new, scores], dask, [truth, truth], client=remote, run=name)
    assert remote.runs.get(name).info().count == 20_000


def test_equal_row_groups_all_count(dask, guarded, tmp_path, name):
    path = save(tmp_path / "thrice.parquet", pa.concat_tables([table(100)] * 3))
    with Client(guarded.grpc_url, token=TOKEN) as client:
        client.runs.create(name, keep_rows=False)
        assert evaluate_files(path, dask, client=client, run=name, **SMALL).count == 300


def test_the_command(dask, guarded, embedded, shards, tmp_path, name, monkeypatch, capsys):
    def command(*words):
        with pytest.raises(SystemExit) as raised:
            main(["score", "*.parquet", "--dask", dask.scheduler.address, "--json", *words])
        out, err = capsys.readouterr()
        return raised.value.code, json.loads(out) if out else err

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOSSD_TOKEN", TOKEN)
    expected = embedded.evaluate_file(sorted(Path().glob("*.parquet")))
    status, found = command()
    assert status == 0
    assert_same(found, json.loads(expected.model_dump_json()))
    status, found = command("--url", guarded.url, "--run", name, "--require", "accuracy>0.99")
    assert status == 1, found
    assert found["count"] == 951
    status, message = command("--run", name)
    assert (status, "--url" in message) == (2, True)


def test_the_token_is_in_no_key_and_no_log(dask, remote, shards, name):
    twice = save(shards[0], table(950, 1).set_column(2, "label", table(950, 2)["label"]))
    with pytest.raises(Conflict, match=r"b\.parquet: ids, row \d+: .*another label"):
        evaluate_files([twice, shards[1]], dask, client=remote, run=name, **TAGS)
    told = dask.run_on_scheduler(lambda dask_scheduler: repr(list(dask_scheduler.transition_log)))
    told += repr([dask.get_worker_logs(), dask.get_scheduler_logs(), dask.get_events()])
    assert "Compute Failed" in told
    assert "add-lossd" in told
    assert TOKEN not in told


def test_a_driver_loads_no_torch_and_leaves_nothing_when_it_dies(dask, shards):
    script = f"""
import os, sys, distributed
from lossd_service.cluster import evaluate_files
dask = distributed.Client({dask.scheduler.address!r})
evaluate_files({str(shards[1])!r}, dask)
evaluate_files({str(shards[1])!r}, dask, progress=lambda *_: os._exit(7 + ("torch" in sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 7
    deadline = time.monotonic() + 30
    while parcels(dask):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_without_dask_the_command_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "lossd_service.cluster")
    with pytest.raises(SystemExit) as raised:
        main(["score", "a.parquet", "--dask", "tcp://127.0.0.1:1"])
    assert raised.value.code == 2
    assert "dask extra" in capsys.readouterr().err


@pytest.mark.parametrize("into_run", [False, True])
def test_a_worker_is_killed_mid_job(dask, remote, tmp_path, name, into_run):
    path = save(tmp_path / "long.parquet", table(4000))
    remote.similarities.ordinal(name, CLASSES, 0.3)
    dask.wait_for_workers(2)
    victim, calls = min(dask.run(os.getpid).values()), []

    def kill(done, total):
        calls.append(done)
        if len(calls) == 10:
            os.kill(victim, signal.SIGKILL)

    options, run = {"similarity": name, "slice_columns": "fold"}, name if into_run else None
    found = evaluate_files(path, dask, client=remote, run=run, progress=kill, **SMALL, **options)
    assert_same_run(found, remote.evaluate_file(path, **options))
    assert victim not in dask.run(os.getpid).values()


def test_ending_a_job_leaves_the_callers_own_tasks_alone(dask):
    """Cancelling a task whose dependent has no future would make the scheduler drop the client."""
    gate = distributed.Event(client=dask)
    own = dask.submit(gate.wait, 30)
    with Session(dask) as session:
        first = session.submit("score", "a shard", own)
        last = session.submit("report", "the report", session.submit("merge", "a merge", first))
        dask.submit(int, pure=False).result()  # the scheduler has heard of all that
    dask.submit(int, pure=False).result()
    assert last.key not in dask.cluster.scheduler.tasks
    gate.set()
    assert own.result()
