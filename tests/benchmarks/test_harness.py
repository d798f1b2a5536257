import itertools
import os

import numpy as np
import pytest
import torch

from benchmarks import floors, gpu, table
from benchmarks.__main__ import topics
from benchmarks.harness import AtMost, CannotRun, Comparison, Faster, Within, medians
from benchmarks.memory import peak_growth


@pytest.mark.parametrize(
    ("ours", "target", "cells"),
    [
        (0.02, Faster(4), "20 ms | peer | 100 ms | 5.00× as fast | at least 4×"),
        (0.05, Faster(4), "50 ms | peer | 100 ms | 2.00× as fast | at least 4× **missed**"),
        (0.15, Within(2), "150 ms | peer | 100 ms | 1.50× the time | at most 2×"),
        (0.25, Within(2), "250 ms | peer | 100 ms | 2.50× the time | at most 2× **missed**"),
        (2.0, AtMost(1), "2 s | peer | 100 ms | 20.00× the time | at most 1 s **missed**"),
        (0.2, AtMost(1), "200 ms | peer | 100 ms | 2.00× the time | at most 1 s"),
        (0.0005, None, "500 µs | peer | 100 ms | 200.00× as fast | "),
    ],
)
def test_a_row_shows_its_ratio_and_marks_a_miss(ours, target, cells):
    assert table.row(Comparison("work", ours, "peer", 0.1, target)) == f"| work | {cells} |"


def test_the_sides_take_turns():
    calls = []
    medians(lambda: calls.append("a"), lambda: calls.append("b"), rounds=2, warm_up=False)
    assert [side for side, _ in itertools.groupby(calls)] == list("abab")


def test_topics_are_found_and_other_modules_are_not():
    assert list(topics(["scoring"])) == ["scoring"]
    with pytest.raises(SystemExit, match=r"no topic harness\. The topics are: .*gpu.*scoring"):
        topics(["harness"])


def test_growth_is_seen():
    kept = []
    assert 90e6 < peak_growth(os.getpid(), lambda: kept.append(np.ones(10**8, np.uint8))) < 150e6


def test_the_bare_socket_takes_one_array_after_another():
    with floors.bare_socket() as send:
        assert [send(np.ones((rows, 1001))) for rows in (1, 700, 3)] == [None] * 3


def test_the_gpu_topic_runs_on_a_cpu():
    rows = list(gpu.on_device(torch.device("cpu"), 64, 10, rounds=1))
    assert [row.target for row in rows] == [Within(1.25), None, Faster(2)]
    assert all(row.ours > 0 and row.theirs > 0 for row in rows)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_the_gpu_topic_says_when_there_is_no_gpu():
    with pytest.raises(CannotRun, match="finds no CUDA GPU"):
        next(gpu.comparisons())
