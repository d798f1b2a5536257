"""A job that comes as many calls."""

import numpy as np
import pytest
import torch

from lossd import Client, EvaluateOptions, InvalidInput, Unavailable
from lossd.calls import make_call
from lossd_service.engine.kernels.fused import FusedKernel
from lossd_service.operations import Operations
from lossd_service.operations.evaluation import Evaluation
from lossd_service.settings import Settings
from tests.report_oracle import assert_same

LOGITS, LOOKALIKES = [[2.0, -1.0, 0.0], [0.0, 1.0, 3.0]], [[0.7, 0.2, 0.1]] * 2


def call(logits=LOGITS, labels=(0, 1), **options):
    return make_call(EvaluateOptions, {"logits": logits, "labels": labels, **options})


@pytest.mark.parametrize(
    ("refused", "cause", "row"),
    [
        (call(labels=[0, 7]), "labels, row 3: 7 is out of range", 3),
        (call([[1, 2, np.nan]] * 2), "logits, row 2: the score in column 2 is NaN", 2),
        (call([[1, 5]] * 2), "2 classes that are not the 3", None),
        (call(classes=["a", "b", "c"]), "not the 3 of the rows before", None),
    ],
)
def test_a_refused_call_names_its_row_in_the_job_and_changes_nothing(context, refused, cause, row):
    evaluation = Evaluation(context)
    evaluation.add(call())
    before = evaluation.report()
    with pytest.raises(InvalidInput, match=cause) as raised:
        evaluation.add(refused)
    assert (raised.value.row, evaluation.rows) == (row, 2)
    assert_same(evaluation.report(), before, 0)


def test_logits_are_doubted_over_the_whole_job(context):
    evaluation = Evaluation(context)
    evaluation.add(call(LOOKALIKES))
    with pytest.raises(InvalidInput, match="look like probabilities"):
        evaluation.report()
    evaluation.add(call())
    evaluation.add(call(LOOKALIKES))
    assert evaluation.report().count == 6


def test_binary_lookalikes_add_up_until_they_are_trusted(context):
    evaluation = Evaluation(context)
    for _ in range(4):
        evaluation.add(call([0.2, 0.9]))
    with pytest.raises(InvalidInput, match="look like probabilities"):
        evaluation.report()
    evaluation.add(call([-2.0, 3.0]))
    assert evaluation.report().count == 10


def test_too_many_binary_rows_cost_only_the_ranking_metrics(embedded, context, monkeypatch):
    monkeypatch.setattr("lossd_service.operations.evaluation._MOST_LOG_ODDS", 8)
    evaluation, areas = Evaluation(context), []
    for _ in range(4):
        evaluation.add(call([-2.0, 3.0], slices={"all": [0, 0]}))
        areas.append(evaluation.report().slices["0"].metrics["auroc"])
    assert areas == [1, 1, None, None]
    at_once = embedded.evaluate([-2.0, 3.0] * 4, [0, 1] * 4, slices={"all": [0] * 8})
    assert_same(evaluation.report(), at_once)
    assert (at_once.metrics["accuracy"], "too many" in at_once.notes["auroc"]) == (1, True)


def test_the_first_call_fixes_the_versions(embedded, context, name):
    evaluation = Evaluation(context)
    for r in (0.5, 0.9):
        embedded.similarities.ordinal(name, 3, r)
        evaluation.add(call(similarity=name))
    expected = embedded.evaluate(LOGITS * 2, [0, 1] * 2, similarity=f"{name}@1")
    assert_same(evaluation.report(), expected)


@pytest.mark.parametrize("error", [MemoryError, torch.OutOfMemoryError])
def test_running_out_of_memory_fails_only_that_request(error):
    errors = [error()]

    class Starved(FusedKernel):
        def __call__(self, *arguments):
            if errors:
                raise errors.pop()
            return super().__call__(*arguments)

    operations = Operations(Settings(device="cpu"), temporary=True, kernel=Starved())
    with Client(transport=operations) as client:
        with pytest.raises(Unavailable, match="out of memory"):
            client.evaluate(LOGITS, [0, 1])
        assert client.evaluate(LOGITS, [0, 1]).count == 2
