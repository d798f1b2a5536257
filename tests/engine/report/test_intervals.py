"""Intervals against their formulas, and how often they cover the truth."""

import numpy as np
import pytest
from scipy import stats

from tests import oracle
from tests.report_oracle import predictions


def ends(report, metric):
    return report.intervals[metric].low, report.intervals[metric].high


@pytest.mark.parametrize("right", [0, 1, 13, 40])
def test_an_unweighted_proportion_has_wilsons_interval(embedded, right):
    report = embedded.evaluate(np.where(np.arange(40) < right, 3.0, -3.0), np.ones(40, int))
    expected = stats.binomtest(right, 40).proportion_ci(method="wilson")
    assert ends(report, "accuracy") == pytest.approx(tuple(expected), abs=1e-12)


def test_a_plain_mean_has_students_interval(embedded):
    logits, labels = predictions(0, 60, 4)
    report = embedded.evaluate(logits, labels)
    expected = stats.ttest_1samp(oracle.score(logits, labels).losses, 0).confidence_interval()
    assert ends(report, "cross_entropy") == pytest.approx(tuple(expected), rel=1e-10)
    assert ends(report, "perplexity") == pytest.approx(np.exp(expected), rel=1e-10)
    assert list(report.intervals) == ["cross_entropy", "perplexity", "accuracy", "brier"]


@pytest.mark.parametrize("rows", [3, 25, 64, 10_000])
def test_a_sample_is_one_cluster_wherever_blocks_cut_it(embedded, block_rows, rows):
    block_rows(rows)
    rng, (logits, labels) = np.random.default_rng(0), predictions(1, 12 * 25, 4)
    logits, labels, weights = (
        logits.reshape(12, 25, 4),
        labels.reshape(12, 25),
        rng.random((12, 25)),
    )
    labels[rng.random(labels.shape) < 0.3], labels[4] = -100, -100
    report = embedded.evaluate(logits, labels, sample_weights=weights)
    expected = oracle.score(logits, labels, sample_weights=weights)
    residuals = (expected.losses - expected.mean * expected.shares).sum(1)
    error = np.sqrt((residuals**2).sum() * 11 / 10) / expected.shares.sum()
    interval = stats.t.interval(0.95, 10, expected.mean, error)
    assert ends(report, "cross_entropy") == pytest.approx(interval, rel=1e-10)


def test_a_perfect_weighted_score_is_not_certain(embedded):
    report = embedded.evaluate([3.0] * 10, [1] * 10, sample_weights=[2.5] * 10)
    expected = stats.binomtest(10, 10).proportion_ci(method="wilson")
    assert ends(report, "accuracy") == pytest.approx(tuple(expected))


def test_a_missing_interval_has_its_reason(embedded):
    one_sequence = embedded.evaluate(np.ones((1, 9, 3)), np.zeros((1, 9), int))
    assert not one_sequence.intervals
    assert "two samples" in one_sequence.notes["accuracy"]
    infinite = embedded.evaluate(probs=[[1, 0], [0.5, 0.5]], labels=[1, 0])
    assert list(infinite.intervals) == ["accuracy", "brier"]
    assert "probability 0" in infinite.notes["cross_entropy"]


@pytest.mark.parametrize("design", ["independent", "weighted", "correlated tokens"])
def test_coverage_at_a_thousand_samples(embedded, name, block_rows, design):
    """Each trial draws from one finite population, whose own report is the truth."""
    rng, population, tokens = np.random.default_rng(0), 20_000, 6 if "tokens" in design else 1
    labels = rng.integers(6, size=(population, tokens))
    skill = rng.normal(1.5, 1.5, (population, 1, 1))  # shared by the tokens of a sample
    logits = rng.normal(size=(population, tokens, 6)) + skill * (labels[..., None] == range(6))
    labels[np.arange(tokens) > rng.integers(tokens, size=(population, 1))] = -100
    weights = rng.gamma(2, size=population) if design == "weighted" else None
    embedded.similarities.ordinal(name, 6, 0.5)

    def evaluate(at):
        options = {"similarity": name, "class_axis": -1, "top_k": [2], "worst": 0}
        shares = None if weights is None else weights[at]
        return embedded.evaluate(logits[at], labels[at], sample_weights=shares, **options)

    truth = evaluate(slice(None)).metrics
    block_rows(3001)  # which cuts a sample in two
    trials = [evaluate(rng.integers(population, size=1000)).intervals for _ in range(1200)]
    assert len(trials[0]) == 11
    for metric in trials[0]:
        covered = np.mean([t[metric].low <= truth[metric] <= t[metric].high for t in trials])
        assert 0.93 <= covered <= 0.97, metric
