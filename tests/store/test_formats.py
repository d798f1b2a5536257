"""Stores of every format open, and outlive changes to the metrics."""

import gzip
from types import SimpleNamespace

import pytest

from lossd_service import embedded
from lossd_service.engine.report import metrics
from lossd_service.engine.report.metrics.kinds import Mean
from tests.predictions import part
from tests.report_oracle import assert_same
from tests.store.formats.write import BATCHES, FORMATS, RUNS, rows_of


@pytest.fixture(params=["0001"])
def old(request, tmp_path):
    packed = (FORMATS / f"{request.param}.db.gz").read_bytes()
    (tmp_path / "lossd.db").write_bytes(gzip.decompress(packed))
    with embedded(tmp_path, device="cpu") as client:
        yield client


def test_an_old_store_reads_and_goes_on(old):
    assert old.similarities.matrix("dense").tolist() == [[1, 0.25], [0.5, 1]]
    listed = [(run.name, run.tags["kind"], run.step) for run in old.runs.list()]
    assert listed == [(name, name, 7) for name in sorted(RUNS)]
    for name, options in RUNS.items():
        run, rows = old.runs.get(name), rows_of(name)
        assert_same(run.report(by="fold"), old.evaluate(**part(rows, slice(20)), **options))
        assert run.add(**part(rows, BATCHES["a"]), batch_id="a").already_stored
        run.add(**part(rows, slice(15 if "ids" in rows else 20, 30)))
        expected = old.evaluate(**rows, **options)
        assert_same(run.report().metrics, expected.metrics)
        assert name == "summary" or run.worst().id == expected.worst.id


def test_metrics_that_came_or_went_after_a_run_was_stored(old, monkeypatch):
    sureness = Mean("sureness", lambda rows: rows.confidence, higher_is_better=True)
    new = SimpleNamespace(metrics=lambda scheme: [sureness])
    families = [family for family in metrics._FAMILIES if family is not metrics.probabilities]
    monkeypatch.setattr(metrics, "_FAMILIES", [new, *families])
    for name, options in RUNS.items():
        run, rows = old.runs.get(name), rows_of(name)
        for stop in (20, 30):
            run.add(**part(rows, slice(20, stop)))
            report = run.report(by="fold")
            expected = old.evaluate(**part(rows, slice(stop)), **options)
            if name != "summary":
                assert_same(report, expected)
                continue
            for found, right in [(report, expected), (report.slices[1], expected.slices[1])]:
                assert_same(found.metrics, right.metrics | {"sureness": None})
                assert "newer than the run" in found.notes["sureness"]
        assert_same(run.info().metrics, report.metrics)
