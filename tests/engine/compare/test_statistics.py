"""The tests themselves, against scipy's and against how often they are wrong."""

import tempfile
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pytest
from scipy import special, stats
from threadpoolctl import threadpool_limits

from lossd.models.comparison import CompareOptions
from lossd.models.evaluation import EvaluateOptions
from lossd_service.engine.compare import bootstrap, loops, pairing
from lossd_service.engine.compare.comparison import compare
from lossd_service.engine.compare.means import mcnemar
from lossd_service.engine.compare.regressions import holm
from lossd_service.engine.compare.sides import Side
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.runs.chunks import Chunk, Ids, summarise, text_arrays
from tests.comparing import assert_same_metrics, shuffled, two_models


def side(predictions, weights=None, ids=True, chunk_rows=10**6):
    """A run, by the definitions and with no store."""
    classes, tokens = predictions.logits.shape[-1], predictions.labels[0].size
    probs = special.softmax(predictions.logits, -1).reshape(-1, classes)
    labels, row = predictions.labels.ravel(), np.arange(predictions.labels.size)
    losses = predictions.cross_entropy.ravel()
    records = Records(
        row=row,
        label=labels,
        prediction=probs.argmax(1),
        rank=(probs > probs[row, labels, None]).sum(1),
        confidence=probs.max(1),
        brier=((probs - np.eye(classes)[labels]) ** 2).sum(1),
        cross_entropy=losses,
        loss=losses,
        weight=weights,
        sample=row // tokens * tokens if tokens > 1 else None,
    )
    values = pa.array(
        predictions.ids, pa.large_string() if predictions.ids.dtype.kind == "U" else None
    )
    whole = Chunk(records, Ids(values, row // tokens) if ids else None)

    def chunks(ids, slices):
        for start in range(0, len(row), chunk_rows):
            chunk = whole[start : start + chunk_rows]
            yield chunk if ids else Chunk(chunk.records)

    scheme = Scheme(EvaluateOptions(), classes)
    return Side(
        "run",
        scheme,
        len(row),
        ids,
        [],
        None,
        lambda by: summarise(scheme, [whole], lambda summary: None),
        chunks,
    )


def compared(baseline, candidate, **options):
    with ExitStack() as files:

        def scratch():
            return files.enter_context(tempfile.TemporaryFile())

        return compare(baseline, candidate, CompareOptions(**options), map, scratch)


@pytest.mark.parametrize(
    ("gained", "lost"), [(0, 1), (0, 6), (3, 3), (12, 4), (250, 300), (500_000, 503_000)]
)
def test_mcnemar_is_the_binomial_test(gained, lost):
    found = mcnemar(*np.array([[gained], [lost], [2e6]], float))
    assert found.p_value == pytest.approx(stats.binomtest(gained, gained + lost).pvalue, rel=1e-9)
    assert (found.low > 0 or found.high < 0) == (found.p_value < 0.05)


def test_holm_steps_down_and_stops_at_the_first_that_falls():
    p_values = np.array([0.04, 0.012, np.nan, 0.03, 0.016])
    assert holm(p_values).tolist() == [False, True, False, False, True]


@pytest.mark.parametrize("design", ["plain", "weighted", "tokens", "unpaired"])
def test_equal_models_raise_about_five_percent_false_alarms(design):
    trials, alarms = 400, []
    for seed in range(trials):
        rows, tokens = (60, (8,)) if design == "tokens" else (600, ())
        baseline, candidate = two_models(rows, 3, (1.5, 1.5), seed, tokens)
        weights = np.random.default_rng(seed).exponential(size=rows)
        if design == "unpaired":
            candidate, _ = two_models(rows // 2, 3, (1.5, 1.5), trials + seed)
        sides = [
            side(model, weights if design == "weighted" else None, ids=design != "unpaired")
            for model in (baseline, candidate)
        ]
        found = compared(*sides, bootstrap=False)
        tests = [found.metrics[name] for name in ("accuracy", "cross_entropy", "brier")]
        alarms.append(
            [test.p_value < 0.05 for test in tests]
            + [test.verdict != "unclear" for test in tests]
            + [any(found.worse_classes.significant)]
        )
    *rates, of_classes = np.mean(alarms, axis=0)
    assert min(rates) > 0.02, rates
    assert max(rates) < 0.08, rates
    assert of_classes < 0.05


@threadpool_limits.wrap(limits=1)  # on a busy machine, threads slow such small products
def test_the_bootstrap_raises_about_five_percent_false_alarms(monkeypatch):
    monkeypatch.setattr(bootstrap, "_DRAWS", 40)
    alarms = []
    for seed in range(200):
        found = compared(*map(side, two_models(400, 3, (2.5, 2.5), seed)), seed=seed).metrics
        alarms.append([found[name].p_value < 0.05 for name in ("macro_f1", "ece")])
    rates = np.mean(alarms, axis=0)
    assert 0.02 < rates[0] < 0.09, rates
    assert 0.01 < rates[1] < 0.09, rates


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("tokens", [(), (5,)])
@pytest.mark.parametrize("chunk_rows", [3, 64])
def test_chunks_parts_and_order_change_nothing(monkeypatch, text, tokens, chunk_rows):
    models = two_models(150, tokens=tokens)
    if text:
        models = [model.having(ids=np.char.add("née-", model.ids.astype(str))) for model in models]
    baseline, candidate = models[0][:140], models[1][5:]
    monkeypatch.setattr(bootstrap, "_DRAWS", 20)
    monkeypatch.setattr(bootstrap, "_FEWEST_DRAWS", 20)
    expected = compared(side(baseline[5:]), side(candidate[:135]))

    monkeypatch.setattr(pairing, "_ROWS_IN_A_PART", 16)
    # They start in step, part ways, and each has rows of its own.
    ours = baseline[np.r_[5:140, 0:5]]
    theirs = candidate[np.r_[0:40, np.random.default_rng(0).permutation(np.arange(40, 145))]]
    found = compared(side(ours, chunk_rows=chunk_rows), side(theirs, chunk_rows=chunk_rows + 4))

    size = baseline.labels[0].size
    assert (found.count, found.only_in_baseline, found.only_in_candidate) == (
        135 * size,
        5 * size,
        10 * size,
    )
    assert_same_metrics(found, expected)
    assert (found.broken.id, found.fixed.id) == (expected.broken.id, expected.fixed.id)
    assert found.worse_classes.name == expected.worse_classes.name


def test_few_blocks_for_very_many_classes_still_give_the_spread(monkeypatch):
    sides = [side(shuffled(model)) for model in two_models(5000)]
    many = compared(*sides).metrics["macro_f1"]
    monkeypatch.setattr(bootstrap, "_BLOCKS_TIMES_CLASSES", 1)
    few = compared(*sides).metrics["macro_f1"]
    assert few.high - few.low == pytest.approx(many.high - many.low, rel=0.5)
    assert few.low != many.low


def test_similar_texts_get_different_fingerprints():
    texts = ["", "\0", "\0\0", "a", "a\0", "\0a", *(f"{'x' * (n % 20)}{n}" for n in range(50_000))]
    for half in loops.fingerprints(*text_arrays(pa.array(texts, pa.large_string()))):
        assert len(np.unique(half)) == len(texts)
