"""Writes a small store in today's format: `python -m tests.store.formats.write`.

Run it for each new format, and never again once that format is released.
"""

import gzip
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import lossd_service
from tests.predictions import part

FORMATS = Path(__file__).parent
NAMES = ["low", "mid", "top"]
BATCHES = {"a": slice(10), "b": slice(10, 20)}
RUNS = {
    "named": {"similarity": "order@1", "weights": "rare@1", "top_k": [2]},
    "binary": {"weights": [1, 3]},
    "tokens": {"shift": True},
    "summary": {"label_smoothing": 0.1},
}


def rows_of(run):
    """Thirty samples, by arithmetic that no library can change."""
    shape = {"binary": (30, 2), "tokens": (30, 4, 3)}.get(run, (30, 3))
    logits = (np.arange(np.prod(shape)) ** 2 * 37 % 1009 / 256).reshape(shape)
    labels = (np.arange(np.prod(shape[:-1])) * 5 % 7 % shape[-1]).reshape(shape[:-1])
    rows = {"logits": logits, "labels": labels, "slices": {"fold": np.arange(30) % 2}}
    if run == "named":
        return rows | {
            "ids": np.array([f"é{n}" for n in range(30)]),
            "sample_weights": logits[:, 0],
        }
    return rows | ({"ids": np.arange(30)} if run == "tokens" else {})


def write():
    with tempfile.TemporaryDirectory() as directory:
        with lossd_service.embedded(directory, device="cpu") as client:
            client.similarities.ordinal("order", NAMES, 0.5)
            client.similarities.from_matrix("dense", [[1, 0.25], [0.5, 1]])
            client.weights.from_counts("rare", [10, 5, 1], classes=NAMES)
            for name, options in RUNS.items():
                kept = {"tags": {"kind": name}, "step": 7, "keep_rows": name != "summary"}
                run = client.runs.create(name, **options, **kept)
                for batch_id, at in BATCHES.items():
                    run.add(**part(rows_of(name), at), batch_id=batch_id)
        with closing(sqlite3.connect(store := Path(directory, "lossd.db"))) as connection:
            [(version,)] = connection.execute("SELECT version_num FROM alembic_version")
            connection.execute("VACUUM")
        (FORMATS / f"{version}.db.gz").write_bytes(gzip.compress(store.read_bytes(), mtime=0))


if __name__ == "__main__":
    write()
