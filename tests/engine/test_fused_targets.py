"""The fused kernel on machines unlike this one. Each is a process, as numba is set up once."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests import oracle

SCRIPT = """
import json, sys, torch, lossd_service
logits, labels = torch.tensor(json.loads(sys.argv[1])), [0, 17, 36]
with lossd_service.embedded(device="cpu") as client:
    client.similarities.ordinal("near", 37, 0.5)
    print([
        client.score(logits.to(getattr(torch, dtype)), labels, similarity="near").loss
        for dtype in sys.argv[2:]
    ])
"""


def check_in_a_process(dtypes, **environment):
    logits = torch.tensor(np.random.default_rng(0).normal(size=(3, 37)) * 10).float()
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, json.dumps(logits.tolist()), *dtypes],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    for dtype, found in zip(dtypes, json.loads(done.stdout), strict=True):
        scores = logits.to(getattr(torch, dtype))
        expected = oracle.score(scores, [0, 17, 36], matrix=oracle.ordinal(37, 0.5)).mean
        assert found == pytest.approx(expected, rel=1e-10 if dtype == "float64" else 1e-6)


def test_a_processor_without_vector_extensions():
    check_in_a_process(["float32", "float16", "bfloat16", "float64"], NUMBA_CPU_NAME="generic")


def test_nowhere_to_cache(tmp_path):
    # Permissions do not stop root, but nobody can make a directory inside a file.
    (tmp_path / "file").touch()
    check_in_a_process(
        ["float32"],
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
        NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"),
    )
