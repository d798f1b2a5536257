"""Answers worked out elsewhere: small cases, and real models' predictions."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lossd
from lossd import InvalidInput

CASES_FILE = Path(__file__).parents[2] / "shared" / "cases.json"
CASES = json.loads(CASES_FILE.read_text()) if CASES_FILE.exists() else []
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


def check(result, case):
    found = dict(result) | getattr(result, "metrics", {})
    tolerance = 1e-6 if "dtype" in case else 1e-10
    for field, expected in case["expect"].items():
        close = None if expected is None else pytest.approx(expected, rel=tolerance, abs=tolerance)
        assert found[field] == close, field


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(client, name, case):
    arguments = arguments_of(case, client, name)
    call = getattr(client, case["call"])
    if "refused_mentioning" in case:
        with pytest.raises(InvalidInput, match=case["refused_mentioning"]):
            call(**arguments)
    else:
        check(call(**arguments), case)


@pytest.mark.parametrize(
    "case", [case for case in CASES if "dtype" not in case], ids=lambda case: case["name"]
)
def test_case_as_json(server, http, name, case):
    with lossd.Client(server.url) as client:
        body = json.dumps(arguments_of(case, client, name), default=np.ndarray.tolist)
    headers = {"content-type": "application/json"}
    response = http.post(f"/v1/{case['call']}", content=body, headers=headers)
    if "refused_mentioning" in case:
        assert response.status_code == 422
        assert case["refused_mentioning"] in response.json()["detail"]
    else:
        model = lossd.Score if case["call"] == "score" else lossd.Report
        check(model.model_validate_json(response.text), case)


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "data/expected.json").read_text())


def check_figures(client, figures, **arguments):
    report = client.evaluate(**arguments)
    assert {name: report.metrics[name] for name in figures} == pytest.approx(figures, abs=1e-6)
    loss = figures["simloss" if "similarity" in arguments else "cross_entropy"]
    assert client.score(**arguments).loss == report.loss == pytest.approx(loss, abs=1e-6)
    return report


def test_resnet20_on_cifar100(client, name, shared, expected):
    folder = shared / "data/cifar100"
    rows = {"logits": np.load(folder / "scores.npy"), "labels": np.load(folder / "targets.npy")}
    with (folder / "superclasses.csv").open() as file:
        groups = [row["coarse_name"] for row in csv.DictReader(file)]
    edges = np.loadtxt(folder / "cifar.parent-child.txt", int)

    check_figures(client, expected["cifar100"], **rows)
    client.similarities.from_groups(name, groups, similarity=0.5)
    check_figures(client, expected["cifar100, groups, similarity 0.5"], **rows, similarity=name)
    client.similarities.from_tree(name, edges, classes=100)
    check_figures(client, expected["cifar100, tree"], **rows, similarity=name)


def test_gpt2_log_probabilities(client, shared, expected):
    scores, labels = (np.load(shared / f"data/agnews/{part}.npy") for part in ("scores", "targets"))
    check_figures(client, expected["agnews"], log_probs=scores, labels=labels)


def test_probabilities_that_rule_out_the_true_class(client, shared, expected):
    probs, labels = (np.load(shared / f"data/20news/{part}.npy") for part in ("probs", "labels"))
    report = check_figures(client, expected["20news"], probs=probs, labels=labels)
    assert (report.loss, report.infinite_rows) == (np.inf, 61)


@pytest.mark.parametrize("columns", [["VF", "F", "M", "L"], ["F", "L", "M", "VF"]])
def test_ordinal_classes_in_any_column_order(client, name, shared, expected, columns):
    table = pd.read_csv(shared / "data/hpc_cv.csv")
    client.similarities.ordinal(name, classes=["VF", "F", "M", "L"], r=0.5)
    rows = {"probs": table[columns], "labels": table["obs"]}
    check_figures(client, expected["hpc_cv, ordinal r 0.5"], **rows, similarity=name)
