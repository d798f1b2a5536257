"""Makes the example files: an imaginary model that tells flowers from vehicles, mostly."""

import csv
from pathlib import Path

import numpy as np

GROUPS = {
    "rose": "flower",
    "tulip": "flower",
    "violet": "flower",
    "bus": "vehicle",
    "truck": "vehicle",
    "tractor": "vehicle",
}
SHARES = 0.26, 0.2, 0.12, 0.16, 0.2, 0.06
ROWS = 600


def predictions() -> list[list[object]]:
    """It is worse at night, and mistakes a class for its own kind more than for the other."""
    random = np.random.RandomState(0)  # whose numbers never change between numpy's versions
    classes, groups = list(GROUPS), np.array(list(GROUPS.values()))
    labels = random.choice(len(classes), ROWS, p=SHARES)
    night = random.random_sample(ROWS) < 0.3
    evidence = 2.6 * np.eye(len(classes))[labels] + 2.0 * (groups[labels, None] == groups)
    logits = evidence * np.where(night, 0.6, 1.0)[:, None] + random.normal(0, 1.1, evidence.shape)
    probs = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    rows: list[list[object]] = [["id", "light", "label", *(f"prob_{name}" for name in classes)]]
    for row, (label, dark, scores) in enumerate(zip(labels, night, probs, strict=True)):
        light = "night" if dark else "day"
        rows.append([f"img-{row:04}", light, classes[label], *(f"{p:.4g}" for p in scores)])
    return rows


def write(directory: Path) -> None:
    tables = {"predictions": predictions(), "groups": [("class", "group"), *GROUPS.items()]}
    for name, rows in tables.items():
        with (directory / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    write(Path(__file__).parent)
