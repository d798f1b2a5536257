"""Answers worked out elsewhere: small cases, and real models' predictions."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import lossd
from lossd import InvalidInput

CASES_FILE = Path(__file__).parents[2] / "shared" / "cases.json"
CASES = json.loads(CASES_FILE.read_text()) if CASES_FILE.exists() else []
CASES = [case for case in CASES if case["call"] == "score"]
SCORE_KINDS = ("logits", "log_probs", "probs")


def arguments_of(case, client, name):
    arguments = dict(case["args"])
    for method, definition in case.get("similarity", {}).items():
        getattr(client.similarities, method)(name, **definition)
        arguments["similarity"] = name
    [kind] = arguments.keys() & SCORE_KINDS
    for field in (kind, "labels"):
        arguments[field] = arguments[field] * case.get("repeat", 1)
    if "dtype" in case:
        arguments[kind] = torch.tensor(arguments[kind], dtype=getattr(torch, case["dtype"]))
    if "label_dtype" in case:
        arguments["labels"] = np.array(arguments["labels"], case["label_dtype"])
    return arguments


def check(found, case):
    tolerance = 1e-6 if "dtype" in case else 1e-10
    for field, expected in case["expect"].items():
        close = None if expected is None else pytest.approx(expected, rel=tolerance, abs=tolerance)
        assert found[field] == close, field


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(client, name, case):
    arguments = arguments_of(case, client, name)
    if "refused_mentioning" in case:
        with pytest.raises(InvalidInput, match=case["refused_mentioning"]):
            client.score(**arguments)
    else:
        check(dict(client.score(**arguments)), case)


@pytest.mark.parametrize(
    "case", [case for case in CASES if "dtype" not in case], ids=lambda case: case["name"]
)
def test_case_as_json(server, http, name, case):
    with lossd.Client(server.url) as client:
        body = json.dumps(arguments_of(case, client, name))
    response = http.post("/v1/score", content=body, headers={"content-type": "application/json"})
    if "refused_mentioning" in case:
        assert response.status_code == 422
        assert case["refused_mentioning"] in response.json()["detail"]
    else:
        check(dict(lossd.Score.model_validate_json(response.text)), case)


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "data/expected.json").read_text())


def test_resnet20_on_cifar100(client, name, shared, expected):
    folder = shared / "data/cifar100"
    logits, labels = np.load(folder / "scores.npy"), np.load(folder / "targets.npy")
    with (folder / "superclasses.csv").open() as file:
        groups = [row["coarse_name"] for row in csv.DictReader(file)]
    edges = np.loadtxt(folder / "cifar.parent-child.txt", int)

    def loss(**options):
        return pytest.approx(client.score(logits, labels, **options).loss, abs=1e-6)

    assert loss() == expected["cifar100"]["cross_entropy"]
    client.similarities.from_groups(name, groups, similarity=0.5)
    assert loss(similarity=name) == expected["cifar100, groups, similarity 0.5"]["simloss"]
    client.similarities.from_tree(name, edges, classes=100)
    assert loss(similarity=name) == expected["cifar100, tree"]["simloss"]


def test_gpt2_log_probabilities(client, shared, expected):
    folder = shared / "data/agnews"
    score = client.score(
        log_probs=np.load(folder / "scores.npy"), labels=np.load(folder / "targets.npy")
    )
    assert score.loss == pytest.approx(expected["agnews"]["cross_entropy"], abs=1e-6)


def test_probabilities_that_rule_out_the_true_class(client, shared):
    folder = shared / "data/20news"
    score = client.score(probs=np.load(folder / "probs.npy"), labels=np.load(folder / "labels.npy"))
    assert (score.loss, score.infinite_rows) == (np.inf, 61)
