"""In a process of its own, where nothing has been compiled for another test."""

import subprocess
import sys

REQUESTS = """
import numba.core.dispatcher
import numpy as np
import torch

import lossd
from lossd_service.operations import Operations
from lossd_service.settings import Settings

operations = Operations(Settings(device="cpu", database_url=None), temporary=True)
operations.backend.warm_up()
numba.core.dispatcher.Dispatcher.compile = lambda self, types: exit(f"compiled {self}")

client, random = lossd.Client(transport=operations), np.random.default_rng(0)
for classes in (2, 5, 100):
    logits, labels = torch.randn(50, classes), random.integers(classes, size=50)
    client.similarities.ordinal("age", classes=classes, r=0.5)
    for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
        scores = logits.to(dtype)
        client.score(scores, labels, label_smoothing=0.1)
        client.score(scores, scores.float().softmax(1))
        client.score(scores, labels, similarity="age", sweep_r=[0.1])
        client.evaluate(scores, labels, similarity="age", temperature=True, auroc=True)
        client.log_softmax(scores)
client.similarities.from_groups("many", np.arange(3000) // 10)
client.score(torch.randn(2, 3000).half(), [0, 1], similarity="many")
for name, weights in (("a", None), ("b", np.ones(50))):
    ids = random.permutation(50).astype(str)
    client.runs.create(name).add(logits, labels[ids.astype(int)], ids=ids, sample_weights=weights)
assert client.runs.compare("a", "a").paired and client.runs.compare("a", "b").paired
"""


def test_no_request_compiles_anything_after_the_warm_up():
    subprocess.run([sys.executable, "-c", REQUESTS], check=True)
