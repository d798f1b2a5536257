"""What an operation holds beyond a stream is charged: to the spool's quota, or to memory."""

from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

import lossd
from lossd_service.operations import Operations
from lossd_service.readers.spool import Spool
from lossd_service.settings import Settings
from tests.comparing import shuffled, two_models

SPOOL_BYTES = 1_000_000


@pytest.fixture
def operations():
    settings = Settings(device="cpu", database_url=None, max_spool_bytes=SPOOL_BYTES)
    with closing(Operations(settings, temporary=True)) as operations:
        yield operations


def add(run, model):
    run.add(model.logits, model.labels, ids=model.ids)


@pytest.mark.parametrize("rows", [3000, 30_000])
@pytest.mark.parametrize("work", ["compare", "parquet", "csv"])
def test_temporary_files_share_the_spool(operations, tmp_path, work, rows):
    client, models = lossd.Client(transport=operations), two_models(rows)
    add(client.runs.create("a"), models[0])
    add(client.runs.create("b"), shuffled(models[1]))
    ask = partial(client.runs.get("a").export, tmp_path / f"rows.{work}")
    ask = partial(client.runs.compare, "a", "b") if work == "compare" else ask
    if rows > 3000:
        with pytest.raises(lossd.TooLarge, match="LOSSD_MAX_SPOOL_BYTES"):
            ask()
    else:
        operations.quota.take(SPOOL_BYTES - 1000)
        with pytest.raises(lossd.Unavailable, match="Other requests fill the spool"):
            ask()
        operations.quota.give_back(SPOOL_BYTES - 1000)
        assert ask()
    assert operations.quota.used == 0


def test_a_batch_with_long_ids_waits_on_disk(operations):
    run, [model, _] = lossd.Client(transport=operations).runs.create("a"), two_models(5000)
    with pytest.raises(lossd.TooLarge, match="LOSSD_MAX_SPOOL_BYTES"):
        add(run, model.having(ids=[f"{id:4000}" for id in model.ids]))
    assert run.info().count == operations.quota.used == 0


@pytest.mark.parametrize(("rows", "classes", "each"), [(60_000, 2, 8), (20_000, 300, 28)])
@pytest.mark.parametrize("work", ["evaluate", "run"])
def test_log_odds_and_confusions_are_charged_to_memory(
    operations, monkeypatch, work, rows, classes, each
):
    monkeypatch.setattr("lossd_service.operations.context._UNCHARGED_BYTES", 100_000)
    reserved, [model, _] = [], two_models(rows, classes, skills=(0, 0))

    def call(operation, request):
        reserved.clear()
        return operations.call(operation, request, Spool(operations.quota, reserved.append))

    client = lossd.Client(transport=SimpleNamespace(call=call, close=operations.close))
    if work == "evaluate":
        client.evaluate(model.logits[:100], model.labels[:100])
        assert not reserved
        client.evaluate(model.logits, model.labels)
    else:
        add(run := client.runs.create("a"), model)
        assert sum(reserved) > each * rows
        run.report()
    assert each * rows < sum(reserved) < 4 * each * rows
