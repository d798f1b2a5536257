"""`client.score` beside NVIDIA Triton serving `F.cross_entropy` with binary tensors.

TRITON_PYTHON names the Python of an environment that has nvidia-pytriton and torch.
"""

import os
import socket
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import lossd
from benchmarks import workloads
from benchmarks.harness import CannotRun, Comparison, Faster, compare
from tests.servers import Server

_SIZES = {"1 MB": (250, Faster(3)), "200 MB": (50_000, Faster(5))}


def comparisons() -> Iterator[Comparison]:
    if "TRITON_PYTHON" not in os.environ:
        raise CannotRun("set TRITON_PYTHON to a Python that has nvidia-pytriton and torch")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ports = _free_port(), _free_port()
        triton = stack.enter_context(_peer("serve", ports))
        if "ready\n" not in triton.stdout:
            raise CannotRun("Triton did not start")
        caller = stack.enter_context(_peer("call", ports))
        server = stack.enter_context(Server(directory))

        def ask_triton(door: str, path: Path) -> float:
            print(door, path, file=caller.stdin, flush=True)
            return float(caller.stdout.readline())

        for size, (rows, target) in _SIZES.items():
            logits, labels = workloads.predictions(rows, 1000)
            np.savez(path := directory / f"{rows}.npz", logits=logits, labels=labels)
            for door, url in {"HTTP": server.url, "gRPC": server.grpc_url}.items():
                ours = partial(stack.enter_context(lossd.Client(url)).score, logits, labels)
                theirs = partial(ask_triton, door.lower(), path)
                np.testing.assert_allclose(ours().loss, theirs(), rtol=1e-4)
                work = f"`client.score`, {size}, {door}"
                yield compare(work, ours, "Triton", theirs, target, rounds=7, warm_up=False)


def _peer(role: str, ports: tuple[int, int]) -> subprocess.Popen[str]:
    """Each ends when its standard input does."""
    python = os.environ["TRITON_PYTHON"]
    libraries = [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH", "")]
    return subprocess.Popen(
        [python, "-m", "benchmarks.triton_peer", role, *map(str, ports)],
        env=os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
