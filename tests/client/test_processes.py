"""A client in a process other than the one that made it."""

import pickle
import subprocess
import sys

import pytest

from lossd import Client, InvalidInput

# These fork in a process of their own, since this one has the other tests' threads.
WORKERS = """
import multiprocessing, sys
from lossd import Client, InvalidInput

run = Client(sys.argv[1], timeout=5).runs.create(sys.argv[2])
writer = run.writer("parent")
writer.add([[2.0, 3.0]], [0])
writer.flush()

def work(rows):
    counts = {run.add([[2.0, 3.0]] * rows, [0] * rows).count for _ in range(10)}
    try:
        writer.add([[2.0, 3.0]], [0])
    except InvalidInput:
        return counts

with multiprocessing.get_context("fork").Pool(3) as pool:
    print(pool.map(work, [1, 2, 3], 1), run.report().count)
"""
EMBEDDED = """
import os, sys
from lossd import InvalidInput
from lossd_service import embedded

client = embedded()
client.weights.put("w", [1, 2])
if os.fork() == 0:
    try:
        client.weights.get("w")
    except InvalidInput as error:
        print(error)
    sys.exit()
os.wait()
print(client.weights.get("w").ref, client._transport.database.data_dir.exists())
"""


def output_of(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.check_output(command, text=True, timeout=120)


@pytest.mark.parametrize("door", ["url", "grpc_url"])
def test_forked_workers_each_get_their_own_answers(server, door, name):
    assert output_of(WORKERS, getattr(server, door), name) == "[{1}, {2}, {3}] 61\n"


CLOSED = """
import gc, sys, time, psutil
from lossd import Client

with Client(sys.argv[1]) as client:
    client.weights.list()
    before = {thread.id for thread in psutil.Process().threads()}
del client
gc.collect()
time.sleep(0.5)
print(before <= {thread.id for thread in psutil.Process().threads()})
"""


def test_grpc_outlives_its_last_client_since_restarting_it_can_hang_a_fork(server):
    assert output_of(CLOSED, server.grpc_url) == "True\n"


def test_a_forked_child_is_refused_the_embedded_client_and_leaves_its_store_alone():
    refusal, after = output_of(EMBEDDED).splitlines()
    assert "Call embedded() in each process" in refusal
    assert after == "w@1 True"


REOPENED = """
import os, sys
from lossd import Unavailable
from lossd_service import embedded

def in_a_child():
    if not os.fork():
        try:
            print(embedded(sys.argv[1]).weights.put("w", [1, 2]).ref, flush=True)
        except Unavailable as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

with embedded(sys.argv[1]):
    in_a_child()
in_a_child()
"""


def test_a_forked_child_may_open_a_store_only_if_its_parent_had_closed_it(tmp_path):
    while_open, once_closed = output_of(REOPENED, str(tmp_path)).splitlines()
    assert "was open when this process was forked" in while_open
    assert once_closed == "w@1"


@pytest.mark.parametrize("door", ["url", "grpc_url"])
def test_a_run_can_be_pickled(server, door, name):
    with Client(getattr(server, door), timeout=None) as client:
        run = client.runs.create(name)
        copy = pickle.loads(pickle.dumps(run))
        copy.add([[2.0, 3.0]], [0])
        assert run.report().count == 1
        copy._transport.close()


def test_a_pickle_leaves_the_environments_token_behind(monkeypatch):
    monkeypatch.setenv("LOSSD_TOKEN", "first-secret")
    inherited, given = pickle.dumps(Client()), pickle.dumps(Client(token="given"))
    assert b"secret" not in inherited + given
    monkeypatch.setenv("LOSSD_TOKEN", "second-secret")
    assert pickle.loads(inherited)._transport._link.token == "second-secret"
    assert pickle.loads(given)._transport._link.token == "given"


def test_an_embedded_client_says_why_it_cannot_be_pickled(embedded):
    with pytest.raises(InvalidInput, match="in each process"):
        pickle.dumps(embedded)
