"""Any split of the rows gives one report, through arrays and through stored records too."""

import numpy as np
import pytest
import safetensors.numpy

from lossd import EvaluateOptions, InvalidInput
from lossd.calls import make_call
from lossd_service.engine.report.compose import compose
from lossd_service.engine.report.metrics import row_terms
from lossd_service.engine.report.recorder import Recorder
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.summary import Slicing, Summary
from lossd_service.engine.scan import scan
from lossd_service.operations.evaluation import Evaluation, scheme_of
from lossd_service.operations.jobs import prepare
from tests.report_oracle import assert_same, predictions

SAMPLES = 120


@pytest.fixture(params=["binary", "many classes", "tokens"])
def job(request, embedded, name):
    """Arrays with one entry for each sample, and options."""
    classes, tokens = {"binary": (2, ()), "many classes": (90, ()), "tokens": (5, (7,))}[
        request.param
    ]
    rng, shape = np.random.default_rng(0), (SAMPLES, *tokens)
    logits, labels = predictions(1, np.prod(shape), classes)
    labels[rng.random(len(labels)) < 0.2] = -100
    embedded.similarities.ordinal(name, classes, 0.5)
    arrays = {
        "logits": logits.round().reshape(*shape, classes),
        "labels": labels.reshape(shape),
        "sample_weights": rng.integers(4, size=shape) / 2,
        "ids": np.array([f"n°{sample}" for sample in range(SAMPLES)]),
        "by_sample": rng.choice(["b", "a", "c"], SAMPLES),
        "by_row": rng.integers(5, size=shape),
    }
    return arrays, {"similarity": name, "weights": rng.random(classes), "auroc": True, "worst": 6}


def arguments(job, at=slice(None)):
    parts = {name: array[at] for name, array in job[0].items()}
    return {"slices": {name: parts.pop(name) for name in ("by_sample", "by_row")}} | parts | job[1]


def stored(arrays):
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.load(safetensors.numpy.save(contiguous))


@pytest.mark.parametrize("rows", [1, 5, 64])
def test_blocks_of_any_size(embedded, block_rows, job, rows):
    expected = embedded.evaluate(**arguments(job))
    block_rows(rows)
    assert_same(embedded.evaluate(**arguments(job)), expected)


def test_calls_of_any_size(embedded, context, job):
    evaluation = Evaluation(context)
    for start, stop in (0, 0), (0, 1), (1, 50), (50, 50), (50, SAMPLES):
        evaluation.add(make_call(EvaluateOptions, arguments(job, slice(start, stop))))
        evaluation.report()
    assert_same(evaluation.report(), embedded.evaluate(**arguments(job)))


def test_shards_merge_in_any_order_through_arrays(embedded, context, job):
    merged = None
    for start, stop in (70, SAMPLES), (0, 0), (0, 3), (3, 70):
        shard = Evaluation(context)
        call = make_call(EvaluateOptions, arguments(job, slice(start, stop)))
        shard.add(call, first_row=job[0]["labels"][:start].size)
        scheme = shard.summary.scheme
        merged = Summary.from_arrays(scheme, stored((merged or Summary(scheme)).to_arrays()))
        merged.merge(Summary.from_arrays(scheme, stored(shard.summary.to_arrays())))
    assert_same(compose(merged, "cpu"), embedded.evaluate(**arguments(job)))


def test_stored_records_give_the_same_report_by_any_slice(embedded, context, job):
    given = arguments(job) | {"ids": None, "auroc": False, "slices": {"x": job[0]["by_row"]}}
    call = make_call(EvaluateOptions, given)
    prepared = prepare(context, call)
    scheme = scheme_of(context, call.options, prepared)
    recorder = Recorder(context.backend, prepared, 0)
    [records] = scan(context.backend, prepared, recorder.records, scheme.survey)
    summary = Summary(scheme)
    for start in range(0, len(records), 31):  # which cuts samples in two
        part = Records.from_arrays(stored(records[start : start + 31].to_arrays()))
        slicing = Slicing(list("01234"), job[0]["by_row"].ravel()[part.row])
        summary.merge(Summary(scheme, part, {"x": slicing}))
    report = compose(Summary.from_arrays(scheme, stored(summary.to_arrays())), "cpu")
    assert_same(report, embedded.evaluate(**given))
    for metric, (values, weights) in row_terms(scheme, records).items():
        assert values.sum() / weights.sum() == pytest.approx(report.metrics[metric])
    assert sum(array.nbytes for array in records.to_arrays().values()) <= 68 * len(records)


def test_a_slice_is_the_report_of_its_rows(embedded, job):
    report = embedded.evaluate(**arguments(job) | {"auroc": False})
    for name in ("by_sample", "by_row"):
        for value in np.unique(job[0][name]):
            others = (job[0][name] != value).reshape(SAMPLES, -1)
            labels = np.where(others, -100, job[0]["labels"].reshape(SAMPLES, -1))
            only = {
                "labels": labels.reshape(job[0]["labels"].shape),
                "slices": None,
                "auroc": False,
            }
            expected = embedded.evaluate(**arguments(job) | only).to_dict()
            where = {"slice_name": name, "slice_value": str(value)}
            where |= {"loss_histogram": None, "class_order": None}
            assert_same(report.slices[f"{name}={value}"], expected | where)


@pytest.mark.parametrize("classes", [2, 10])
def test_a_summary_does_not_grow_with_the_rows(context, classes):
    def size(rows):
        logits, labels = predictions(0, rows, classes, skill=0)
        evaluation = Evaluation(context, keeps_log_odds=False)
        evaluation.add(make_call(EvaluateOptions, {"logits": logits, "labels": labels}))
        assert evaluation.report().metrics.get("auroc") is None
        return sum(array.nbytes for array in evaluation.summary.to_arrays().values())

    assert size(100_000) < 1.1 * size(10_000)


def test_arrays_of_another_scheme_are_refused():
    arrays = Summary(Scheme(EvaluateOptions(bins=10), 3)).to_arrays()
    with pytest.raises(InvalidInput, match="other classes or options"):
        Summary.from_arrays(Scheme(EvaluateOptions(), 3), arrays)
