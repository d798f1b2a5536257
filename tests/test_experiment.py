"""examples/experiment.py, cut short."""

import numpy as np
import pytest

import lossd
from examples import experiment


def table(capsys):
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def test_abalone_goes_into_runs_and_the_table_is_their_mean(server, name, capsys):
    experiment.main(f"--url {server.url} --name {name} --values 0.5 --seeds 2 --epochs 2".split())
    rows = table(capsys)
    with lossd.Client(server.url) as client:
        runs = client.runs.list(tags={"experiment": name, "r": "0.5"})
    assert (list(rows), [run.count for run in runs]) == (["0", "0.5"], [836, 836])
    assert rows["0.5"]["mae"].startswith(f"{np.mean([run.metrics['mae'] for run in runs]):.3f} ±")


def test_own_features_and_embeddings(tmp_path, capsys):
    rng, groups = np.random.default_rng(0), np.arange(6) // 2
    labels, embeddings = rng.integers(6, size=1000), np.eye(3)[groups] + rng.normal(0, 0.2, (6, 3))
    features = np.eye(3)[groups[labels]]  # they tell the superclass, and nothing more
    path = tmp_path / "own.npz"
    np.savez(path, features=features, labels=labels, embeddings=embeddings, groups=groups)
    experiment.main(["--data", str(path), "--values", "0.5", "--seeds", "2", "--epochs", "10"])
    rows = table(capsys)
    assert list(rows) == ["cross-entropy", "0.5"]
    for row in rows.values():
        assert float(row["accuracy"].split()[0]) == pytest.approx(0.5, abs=0.1)
        assert row["failed_superclass_accuracy"].startswith("1.000")


def test_p_values_are_corrected_for_the_number_of_values():
    baseline, better = np.zeros(10), np.arange(1.0, 11)
    found = experiment.p_values(baseline, [baseline, better, -better])
    assert found == pytest.approx([1, 3 * 2 / 2**10, 3 * 2 / 2**10])
