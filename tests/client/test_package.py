"""What importing the SDK costs, and its errors."""

import pickle
import subprocess
import sys

import pytest

import lossd
from lossd.errors import BY_CODE
from lossd.models.base import Failure


def test_importing_loads_neither_torch_nor_the_server():
    script = "import sys, lossd; lossd.Client(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"torch", "lossd_service", "pandas", "numba", "fastapi", "sqlalchemy", "grpc"}
    assert heavy.isdisjoint(loaded)


@pytest.mark.parametrize("kind", [lossd.LossdError, *BY_CODE.values()])
def test_errors_survive_a_process_pool_and_the_wire(kind):
    error = kind("It went wrong.", 7)
    for copy in (pickle.loads(pickle.dumps(error)), Failure.of(error).error()):
        assert (type(copy), str(copy), copy.row) == (kind, "It went wrong.", 7)


def test_results_can_be_pickled(client, name):
    score = client.score([[1, 2], [4, 3]], [0, 1], reduction="none")
    assert pickle.loads(pickle.dumps(score)).losses.tolist() == score.losses.tolist()
    entry = client.weights.put(name, [1, 2])
    assert pickle.loads(pickle.dumps(entry)) == entry
