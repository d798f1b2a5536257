"""Several services on one store act as one, on either database."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from lossd import Conflict, InvalidInput, NotFound, Unavailable
from lossd.api.registry import WEIGHTS
from lossd.api.runs import LIST_BATCHES, LIST_RUNS
from lossd.calls import make_call
from lossd.errors import attempt
from lossd_service import embedded
from lossd_service.settings import Settings
from lossd_service.store import schema
from lossd_service.store.database import Database
from lossd_service.store.runs import tables

LOGITS, LABELS = [[2.0, -1.0, 0.5], [0.0, 3.0, 1.0]], [0, 2]


@pytest.fixture
def replicas(store):
    with embedded(**store, device="cpu") as one, embedded(**store, device="cpu") as other:
        yield one, other


@pytest.fixture
def database(store):
    with closing(Database(store["data_dir"], Settings(**store))) as database:
        yield database


def together(work, times):
    ready = threading.Barrier(times)

    def start(number):
        ready.wait()
        return work(number)

    with ThreadPoolExecutor(times) as pool:
        return list(pool.map(start, range(times)))


def test_the_migrations_build_the_schema(database):
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_newer_store_is_refused_and_left_alone(store, database):
    with database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match=r"format 9999.*Upgrade lossd"):
        embedded(**store)
    assert database.first(sa.text("SELECT version_num FROM alembic_version"), {}) == ("9999",)


def test_those_that_start_together_migrate_once(store, monkeypatch):
    upgrade, upgrades = command.upgrade, []
    monkeypatch.setattr(command, "upgrade", lambda *args: upgrades.append(upgrade(*args)))
    together(lambda _: Database(store["data_dir"], Settings(**store)).close(), 6)
    assert len(upgrades) == 1


def test_concurrent_writes_get_distinct_versions_from_the_first_on(replicas):
    for name in "abc":
        found = together(lambda n, name=name: replicas[n % 2].weights.put(name, [n, 1]), 8)
        assert sorted(entry.version for entry in found) == [*range(1, 9)]
        for number, entry in enumerate(found):
            assert replicas[0].weights.get(entry.ref).values == [number, 1]


def test_concurrent_writes_of_one_content_make_one_version(replicas):
    for version in 1, 2:
        found = together(lambda n, first=version: replicas[n % 2].weights.put("w", [first, 1]), 8)
        assert {entry.version for entry in found} == {version}


def test_a_change_shows_everywhere_at_once(replicas):
    for version in range(1, 7):
        writer, reader = replicas[version % 2], replicas[1 - version % 2]
        writer.weights.put("w", [version, 1, 1])
        score = reader.score(LOGITS, LABELS, weights="w")
        assert (score.weights, score.weight_sum) == (f"w@{version}", version + 1)
    writer.weights.delete("w")
    with pytest.raises(NotFound):
        reader.score(LOGITS, LABELS, weights="w")


def test_a_batch_that_goes_to_every_replica_counts_once(replicas):
    runs = together(lambda n: replicas[n % 2].runs.create("r"), 6)
    for batch in range(3):
        receipts = together(lambda n, b=batch: runs[n].add(LOGITS, LABELS, batch_id=b), 6)
        assert sorted(receipt.already_stored for receipt in receipts) == [False] + [True] * 5
    assert [run.report().count for run in runs] == [6] * 6


def test_ids_that_go_to_every_replica_count_once(replicas):
    runs = [client.runs.create("r") for client in replicas]
    receipts = together(lambda n: runs[n % 2].add(LOGITS, LABELS, ids=[n, "shared"]), 8)
    assert sorted(receipt.count for receipt in receipts) == [1] * 7 + [2]
    assert [(run.report().count, run.report().repeats) for run in runs] == [(9, 7)] * 2


@pytest.mark.parametrize("first", ["create", "delete"])
def test_deleting_an_entry_while_a_run_is_created_with_it(replicas, first):
    one, other = replicas
    one.similarities.ordinal("s", 3, 0.5)
    steps = {
        "create": lambda client: client.runs.create("r", similarity="s"),
        "delete": lambda client: client.similarities.delete("s"),
    }
    wrote, meanwhile = [], []

    def note(connection, cursor, statement, *rest):
        wrote.append(statement.startswith(("INSERT", "DELETE")))

    def before_commit(connection):
        if any(wrote) and not meanwhile:
            second = steps["delete" if first == "create" else "create"]
            meanwhile.append(pool.submit(attempt, second, other))
            time.sleep(0.3)  # for it to get as far as it can

    engine = one._transport.database._driver.engine
    sa.event.listen(engine, "after_cursor_execute", note)
    sa.event.listen(engine, "commit", before_commit)
    with ThreadPoolExecutor(1) as pool:
        steps[first](one)
    refusal = meanwhile[0].result()
    if first == "create":
        assert isinstance(refusal, Conflict)
        assert other.runs.get("r").add(LOGITS, LABELS).count == 2
    else:
        assert isinstance(refusal, NotFound)
        assert "no similarity entry 's@1'" in str(refusal)
        assert other.runs.list() == []


def test_a_reading_is_one_snapshot(replicas, database):
    run = replicas[0].runs.create("r")
    run.add(LOGITS, LABELS)
    pieces = sa.select(schema.run_pieces).order_by(*schema.run_pieces.primary_key)
    with database.reading() as connection:
        before = tables.get(connection, "r"), connection.execute(pieces).all()
        for change in (lambda: run.add(LOGITS, LABELS), run.delete):
            change()
            assert (tables.get(connection, "r"), connection.execute(pieces).all()) == before
    with database.reading() as connection:
        assert tables.find(connection, "r") is None


def test_a_failed_write_leaves_nothing_and_spoils_nothing(database):
    row = {"collection": "weights", "name": "w", "last_version": 1}

    def twice():
        with database.writing() as connection:
            connection.execute(schema.entry_names.insert(), row)
            connection.execute(schema.entry_names.insert(), row)

    with pytest.raises(sa.exc.IntegrityError):
        twice()
    assert database.first(sa.select(schema.entry_names), {}) is None


def test_nesting_that_could_deadlock_is_a_fault(database):
    with database.reading(), database.writing():
        database.check()
        with pytest.raises(AssertionError, match="READING inside WRITING"), database.reading():
            pass


def test_names_sort_and_page_by_their_bytes(replicas):
    client = replicas[0]
    names = ["a", "B", "a-b", "a.b", "a_b", "aB", "ab", "A", "10", "9", "Z"]
    for name in names:
        client.weights.put(name, [1, 2])
        client.runs.create(name)
        client.runs.get("a").add(LOGITS, LABELS, batch_id=name)
    for operation in (WEIGHTS.list, LIST_RUNS, LIST_BATCHES):
        found, after = [], None
        while after or not found:
            call = make_call(operation.options, {"limit": 2, "after": after}).at(name="a")
            page = client._transport.call(operation, call)
            found += getattr(page, "batch_ids", None) or [item.name for item in page.items]
            after = page.next
        assert found == sorted(names)


def test_awkward_values_come_back_as_they_went_in(replicas):
    one, other = replicas
    classes, tags = ["nul\0", "'; --%s", "\N{SNOWMAN}\U0001f600"], {"\U0001f600" * 200: "%_\\ "}
    one.similarities.ordinal("s", classes, 0.5)
    assert other.similarities.get("s").classes == classes
    run = one.runs.create("r", similarity="s", tags=tags, step=2**63 - 1, ignore_index=1 - 2**63)
    probs, slices = [[0, 1, 0], [0.5, 0.25, 0.25]], {"\U0001f600" * 200: ["a\0b", "a"]}
    run.add(probs=probs, labels=[0, 0], ids=["\0", "\0\0"], slices=slices)
    [listed] = other.runs.list(tags=tags)
    assert (listed.step, listed.tags) == (2**63 - 1, tags)
    assert listed.metrics["cross_entropy"] == math.inf
    seen = other.runs.get("r")
    assert (seen.info().classes, seen.options.ignore_index) == (classes, 1 - 2**63)
    assert seen.worst().id == ["\0", "\0\0"]
    assert sorted(seen.report(by=list(slices)).slices) == ["a", "a\0b"]

    big = np.array([2**63 - 1, 1 - 2**63])
    one.runs.create("big", step=1 - 2**63).add(LOGITS, LABELS, ids=big)
    assert sorted(other.runs.get("big").worst().id) == sorted(big)
    with pytest.raises(NotFound):
        other.similarities.get("s@999999999")
    for refused in (
        lambda: one.runs.list(tags={"a": "\0"}),
        lambda: one.runs.create("\0"),
        lambda: one.weights.get("w\0"),
        lambda: run.add(LOGITS, LABELS, ids=["x", "y"], slices={"\0": [1, 2]}),
    ):
        with pytest.raises(InvalidInput):
            refused()
