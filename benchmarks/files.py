"""`lossd score` on 1 GB beside a script with pandas and scikit-learn, each as a whole process."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks import workloads
from benchmarks.harness import AtMost, Comparison, Faster, medians
from tests.servers import Server

_CLASSES = 100
_BLOCK_ROWS = 100_000  # written again and again, since neither side can tell
_LOSSD = [sys.executable, "-m", "lossd_service"]
_EXAMPLE = Path(__file__).parents[1] / "examples" / "predictions.csv"

_PEER = """
import json, sys
import pandas as pd
from scipy.special import softmax
from sklearn import metrics

frame = (pd.read_csv if sys.argv[1].endswith(".csv") else pd.read_parquet)(sys.argv[1])
labels, probs = frame.pop("label").to_numpy(), softmax(frame.to_numpy(), axis=1)
predictions = probs.argmax(axis=1)
metrics.confusion_matrix(labels, predictions)
print(json.dumps({"metrics": {
    "cross_entropy": float(metrics.log_loss(labels, probs)),
    "accuracy": metrics.accuracy_score(labels, predictions),
    "top5_accuracy": metrics.top_k_accuracy_score(labels, probs, k=5),
    "macro_f1": metrics.f1_score(labels, predictions, average="macro"),
}}))
"""

# A process starts with its parent's peak memory, so a small one stands in between.
_METER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
output = subprocess.run(sys.argv[1:], check=True, stdout=subprocess.PIPE).stdout
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([seconds, usage.ru_maxrss * 1024, json.loads(output)["metrics"]]))
"""


def comparisons() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as directory:
        yield from start_up(Path(directory))
        for name in ("CSV", "Parquet"):
            yield from scoring(Path(directory), name, 10**9)


def start_up(directory: Path) -> Iterator[Comparison]:
    run = partial(
        subprocess.run, check=True, stdout=subprocess.DEVNULL, env=_environment(directory)
    )
    with Server(directory / "server") as server:
        commands = {
            "lossd --help": ["--help"],
            "lossd similarities list --url": [
                "similarities",
                "list",
                "--json",
                "--url",
                server.url,
            ],
            "lossd score --url, 600 rows": ["score", _EXAMPLE, "--url", server.url],
        }
        seconds = medians(*(partial(run, _LOSSD + words) for words in commands.values()), rounds=5)
    for work, ours in zip(commands, seconds, strict=True):
        yield Comparison(work, ours, target=AtMost(0.5))
    [ours] = medians(partial(run, [*_LOSSD, "score", _EXAMPLE]), rounds=1)
    yield Comparison("lossd score in process, 600 rows", ours)


def scoring(directory: Path, format_name: str, nbytes: int) -> Iterator[Comparison]:
    path = directory / f"predictions.{format_name.lower()}"
    rows = write_predictions(path, nbytes)
    work = (
        f"lossd score, {path.stat().st_size / 1e9:.2f} GB of {format_name}, {rows:,} × {_CLASSES}"
    )
    ours, our_peak, found = _metered([*_LOSSD, "score", str(path), "--json"], directory)
    theirs, their_peak, expected = _metered([sys.executable, "-c", _PEER, str(path)], directory)
    path.unlink()
    # scikit-learn clips small probabilities, which shows in float32.
    np.testing.assert_allclose([found[name] for name in expected], [*expected.values()], rtol=5e-3)
    peer = "pandas and scikit-learn"
    yield Comparison(work, ours, peer, theirs, Faster(3))
    yield Comparison(f"{work}: peak memory", our_peak, peer, their_peak, AtMost(1e9), "bytes")


def write_predictions(path: Path, nbytes: int) -> int:
    logits, labels = workloads.predictions(_BLOCK_ROWS, _CLASSES)
    columns = {f"logit_{at}": logits[:, at].copy() for at in range(_CLASSES)}
    block, rows = pa.table({"label": labels, **columns}), 0
    with path.open("wb") as file:
        if path.suffix == ".csv":
            pyarrow.csv.write_csv(block, text := pa.BufferOutputStream())
            header, body = text.getvalue().to_pybytes().split(b"\n", 1)
            file.write(header + b"\n")
            while file.tell() < nbytes:
                file.write(body)
                rows += len(block)
        else:
            with pyarrow.parquet.ParquetWriter(file, block.schema, use_dictionary=False) as writer:
                while file.tell() < nbytes:
                    writer.write_table(group := pa.concat_tables([block] * 5))
                    rows += len(group)
    return rows


def _metered(command: list[str], directory: Path) -> Any:
    meter = [sys.executable, "-c", _METER, *command]
    return json.loads(subprocess.check_output(meter, env=_environment(directory)))


def _environment(directory: Path) -> dict[str, str]:
    """With compiled modules kept, as they are for an installed package."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {**kept, "LOSSD_DATA_DIR": str(directory / "none")}
