"""Real servers on one store, and what they survive."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import httpx
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import lossd
from lossd import Unavailable
from tests.postgres import Postgres, sql
from tests.servers import Server

ROWS = 8  # of a batch
WORKERS = 4


@contextmanager
def two_servers(directory, **settings):
    """They start together, on an empty store."""
    with ExitStack() as stack:
        with ThreadPoolExecutor(2) as pool:
            starts = [
                pool.submit(
                    lambda name=name: stack.enter_context(Server(directory / name, **settings))
                )
                for name in "ab"
            ]
        yield [start.result() for start in starts]


@pytest.fixture(scope="module")
def database(postgres):
    """Not the shared one, as these tests stop it."""
    with Postgres() as database:
        yield database


@pytest.fixture(scope="module")
def replicas(database, tmp_path_factory):
    settings = {"database_url": database.url(), "database_seconds": 2}
    with two_servers(tmp_path_factory.mktemp("replicas"), **settings) as servers:
        yield servers


def batch(number):
    random = np.random.default_rng(number)
    return random.normal(size=(ROWS, 3)), random.integers(3, size=ROWS)


class Load:
    """Workers that add batches and store versions, and take a failed call to the other server."""

    def __init__(self, servers):
        self.batches, self.versions = [], {}
        self._clients = [
            lossd.Client(url, retries=0) for url in (servers[0].url, servers[1].grpc_url)
        ]
        # Without ids, only the batch's own id can keep it from counting twice.
        self._runs = {
            client: [client.runs.create(name) for name in ("plain", "with-ids")]
            for client in self._clients
        }
        self._numbers = itertools.count()
        self._stopping, self._abandoned = threading.Event(), threading.Event()
        self._pool = ThreadPoolExecutor(WORKERS)
        self._workers = [self._pool.submit(self._work) for _ in range(WORKERS)]

    def _work(self):
        while not self._stopping.is_set():
            number = next(self._numbers)
            for turn in itertools.count(number):
                try:
                    self._send(self._clients[turn % 2], number)
                    break
                except Unavailable:
                    if self._abandoned.wait(0.02):
                        return

    def _send(self, client, number):
        plain, with_ids = self._runs[client]
        plain.add(*batch(number), batch_id=number)
        with_ids.add(*batch(number), ids=ROWS * number + np.arange(ROWS))
        version = client.weights.put("w", [number, 1]).version
        assert self.versions.setdefault(version, number) == number
        self.batches.append(number)

    def goes_on(self):
        goal, deadline = len(self.batches) + 3 * WORKERS, time.monotonic() + 120
        while len(self.batches) < goal:
            assert time.monotonic() < deadline
            for worker in self._workers:
                assert not worker.done(), worker.exception()
            time.sleep(0.01)

    def check(self, server):
        """Everything that was acknowledged is there, once."""
        self._stopping.set()
        for worker in self._workers:
            worker.result(120)
        logits, labels = map(np.concatenate, zip(*map(batch, self.batches), strict=True))
        loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels])
        with lossd.Client(server.url) as client:
            assert sorted(map(int, client.runs.get("plain").batch_ids())) == sorted(self.batches)
            for name in ("plain", "with-ids"):
                report = client.runs.get(name).report()
                assert (report.count, report.loss) == (len(labels), pytest.approx(loss, rel=1e-10))
            for version, number in self.versions.items():
                assert client.weights.get(f"w@{version}").values == [number, 1]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        self._abandoned.set()
        self._pool.shutdown()
        for client in self._clients:
            client.close()


def health(server):
    with grpc.insecure_channel(server.grpc_url.removeprefix("grpc://")) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 60)
    statuses = [
        httpx.get(f"{server.url}/{p}", timeout=60).status_code for p in ("healthz", "readyz")
    ]
    return *statuses, reply.ServingStatus.Name(reply.status)


def test_two_servers_share_a_sqlite_directory_and_one_is_killed(tmp_path):
    with (
        two_servers(tmp_path, data_dir=tmp_path / "data") as (one, other),
        Load([one, other]) as load,
    ):
        load.goes_on()
        one.kill()
        load.goes_on()
        load.check(other)


def test_while_the_database_is_down(replicas, database):
    server = replicas[0]
    with (
        lossd.Client(server.url, retries=0) as client,
        lossd.Client(server.url, retries=8) as patient,
    ):
        database.crash()
        with ThreadPoolExecutor(1) as pool:
            try:
                retried = pool.submit(patient.weights.put, "later", [1, 2])
                assert health(server) == (200, 503, "NOT_SERVING")
                with pytest.raises(Unavailable) as raised:
                    client.weights.list()
                assert (
                    str(raised.value) == "The store cannot be read: the database does not answer."
                )
                assert client.score([[0, 3]], [1]).count == 1
            finally:
                database.start()
            assert retried.result().version == 1
    assert health(server) == (200, 200, "SERVING")
    assert "Cannot connect to the database" in server.log
    assert "The database answers again" in server.log
    assert database.password not in server.log


def test_while_the_database_hangs(replicas, database):
    server, asleep = replicas[0], "FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with lossd.Client(server.url, retries=0) as client, ThreadPoolExecutor(21) as pool:
        client.weights.put("hung", [1, 2])
        at_commit(database, "slow", "INSERT", "PERFORM pg_sleep(60)")
        in_a_commit = pool.submit(client.weights.put, "slow", [1, 2])
        while not sql(database.url(), f"SELECT 1 {asleep}"):
            assert not in_a_commit.done()
        with database.frozen():
            calls = [pool.submit(client.weights.get, "hung") for _ in range(20)]  # past its threads
            assert all(isinstance(call.exception(60), Unavailable) for call in calls)
            assert "may or may not be saved" in str(in_a_commit.exception(60))
            assert httpx.get(f"{server.url}/readyz", timeout=60).status_code == 503
            assert client.score([[0, 3]], [1]).count == 1
        sql(database.url(), f"SELECT pg_terminate_backend(pid) {asleep}")
        assert client.weights.get("hung").values == [1, 2]


def at_commit(database, name, change, statement):
    """Has the database run `statement` as it commits that change to the entry `name`."""
    row = "OLD" if change == "DELETE" else "NEW"
    sql(
        database.url(),
        f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN {statement}; RETURN NULL; END';
            CREATE CONSTRAINT TRIGGER {name} AFTER {change} ON entries INITIALLY DEFERRED
                FOR EACH ROW WHEN ({row}.name = '{name}') EXECUTE FUNCTION {name}()""",
    )


@pytest.mark.parametrize("door", ["url", "grpc_url"])
def test_a_commit_in_doubt_is_retried_only_if_that_is_safe(replicas, database, door):
    stored, deleted = f"stored_{door}", f"deleted_{door}"
    for name, change in (stored, "INSERT"), (deleted, "DELETE"):
        sql(database.url(), f"CREATE SEQUENCE {name}")
        once = f"PERFORM pg_terminate_backend(pg_backend_pid()) WHERE nextval(''{name}'') = 1"
        at_commit(database, name, change, once)
    with lossd.Client(getattr(replicas[0], door)) as client:
        assert client.weights.put(stored, [1, 2]).version == 1
        assert sql(database.url(), f"SELECT last_value FROM {stored}") == [(2,)]
        client.weights.put(deleted, [1, 2])
        with pytest.raises(Unavailable, match="may or may not be saved"):
            client.weights.delete(deleted)


def test_under_load_a_replica_is_killed_and_the_database_restarted(replicas, database):
    one, other = replicas
    with Load(replicas) as load:
        load.goes_on()
        one.kill()
        load.goes_on()
        database.crash()
        database.start()
        load.goes_on()
        load.check(other)
    assert health(other) == (200, 200, "SERVING")
    assert not [text for text in ("Traceback", database.password) if text in one.log + other.log]
