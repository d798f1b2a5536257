"""Published predictions and taxonomies, as they are."""

import json

import pandas as pd
import pytest


@pytest.fixture
def data(shared):
    return shared / "data"


def assert_expected(done, data, *cases):
    expected = json.loads((data / "expected.json").read_text())
    for case in cases:
        found = {name: float(done.json["metrics"][name]) for name in expected[case]}
        assert found == pytest.approx(expected[case], abs=2e-6)


def test_agnews_and_20news(lossd, data):
    for case, scores, labels in [("agnews", "scores", "targets"), ("20news", "probs", "labels")]:
        files = data / case / f"{scores}.npy", "--labels", data / case / f"{labels}.npy"
        assert_expected(lossd("score", *files, "--json"), data, case)


def test_cifar100_with_its_superclasses_and_its_tree(lossd, data):
    cifar = data / "cifar100"
    tree = "--tree", cifar / "cifar.parent-child.txt"
    for case, definition, first in [
        ("groups, similarity 0.5", ("--groups", cifar / "superclasses.csv"), "apple"),
        ("tree", tree, 0),
        ("tree", (*tree, "--classes", cifar / "class_names.txt"), "apple"),
    ]:
        assert lossd("similarities", "add", "s", *definition).status == 0
        files = cifar / "scores.npy", "--labels", cifar / "targets.npy"
        done = lossd("score", *files, "--similarity", "s", "--json")
        assert_expected(done, data, "cifar100", f"cifar100, {case}")
        assert repr(first) in json.dumps(done.json["per_class"]).replace('"', "'")


def test_hpc_cv(lossd, data):
    done = lossd("score", data / "hpc_cv.csv", "--ordinal", 0.5, "--slice", "Resample", "--json")
    assert_expected(done, data, "hpc_cv, ordinal r 0.5")
    assert len(done.json["slices"]) == 10


def test_world_cup(lossd, data):
    path, scores = data / "world_cup_matches_men.csv", ["prob1", "probtie", "prob2"]
    refused = lossd("score", path)
    assert refused.status == 2
    assert "--label-columns" in refused.err
    outcomes = ",".join(f"{name}_outcome" for name in scores)
    done = lossd(
        "score", path, "--score-columns", ",".join(scores), "--label-columns", outcomes, "--json"
    )
    assert done.json["loss"] == pytest.approx(0.899169, abs=1e-6)


def test_physionet(lossd, data):
    path = data / "physionet2021_weights.csv"
    assert lossd("similarities", "add", "ecg", "--matrix", path).status == 0
    expected = pd.read_csv(path, index_col=0)
    found = lossd("similarities", "matrix", "ecg").json
    assert found["classes"] == list(expected.columns)
    assert sum(found["matrix"], []) == pytest.approx(expected.to_numpy().ravel())  # noqa: RUF017
