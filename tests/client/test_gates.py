import math

import pytest

from lossd import InvalidInput, gates
from lossd.models.comparison import Comparison, Difference


@pytest.fixture(scope="module")
def report(embedded):
    """Accuracy 0.75, and every prediction the same, so that mcc is undefined."""
    return embedded.evaluate([[2.0, 0.0, -1.0]] * 4, [0, 0, 0, 1])


def comparison(low, high, higher_is_better, difference=0.0):
    found = Difference(
        baseline=0.5,
        candidate=0.5 + difference,
        difference=difference,
        low=low,
        high=high,
        p_value=None,
        method=None,
        higher_is_better=higher_is_better,
    )
    counts = ("count", "only_in_baseline", "only_in_candidate", "different_labels")
    return Comparison.model_construct(metrics={"m": found}, notes={}, **dict.fromkeys(counts, 3))


@pytest.mark.parametrize(
    ("condition", "passes"),
    [
        ("accuracy>=0.75", True),
        ("accuracy>0.75", False),
        (" accuracy <= .75 ", True),
        ("accuracy<7.5e-1", False),
        ("loss<1", True),
        ("count>=5", False),
        ("kappa>-1", True),
        ("mcc>=-1", False),
        ("mcc<=1", False),
    ],
)
def test_require(report, condition, passes):
    assert (gates.failures(report, require=condition) == []) == passes


def test_each_failure_gives_its_reason(report):
    assert gates.failures(report, require=["accuracy>=0.9", "ece<1", "mcc>0"]) == [
        "accuracy is 0.75, but must be >= 0.9.",
        f"mcc is undefined. {report.notes['mcc']}",
    ]
    close = report.model_copy(update={"metrics": {"accuracy": 0.89999999}})
    assert "0.89999999," in gates.failures(close, require="accuracy>=0.9")[0]


@pytest.mark.parametrize("text", ["accuracy", "accuracy=0.9", "accuracy>=90%", "accuracy<nan", ""])
def test_a_condition_that_cannot_be_read_is_refused(text):
    with pytest.raises(InvalidInput, match="not a condition"):
        gates.Gates(require=[text])


def test_other_mistakes_are_refused(report):
    with pytest.raises(InvalidInput, match="Did you mean 'accuracy'"):
        gates.failures(report, require="acuracy>0")
    with pytest.raises(InvalidInput, match="Unknown metric 'n'"):
        gates.failures(comparison(0, 1, True), no_worse="n")
    with pytest.raises(InvalidInput, match="needs a comparison"):
        gates.failures(report, no_worse="accuracy")
    with pytest.raises(InvalidInput, match="none is named"):
        gates.Gates(margin=0.1)
    for margin in (-0.1, math.nan, math.inf):
        with pytest.raises(InvalidInput, match="0 or more"):
            gates.Gates(no_worse="m", margin=margin)


@pytest.mark.parametrize("higher_is_better", [False, True])
@pytest.mark.parametrize(
    ("least", "most", "margin", "passes"),
    [
        (0.01, 0.02, None, False),
        (0.0, 0.5, None, True),
        (-0.2, -0.1, None, True),
        (0.01, 0.02, 0.02, True),
        (-0.01, 0.03, 0.02, False),
        (-0.01, 0.001, 0.0, False),
        (-0.2, -0.1, 0.0, True),
    ],
)
def test_no_worse(higher_is_better, least, most, margin, passes):
    ends = (-most, -least) if higher_is_better else (least, most)
    found = gates.failures(comparison(*ends, higher_is_better), no_worse="m", margin=margin)
    assert (found == []) == passes


@pytest.mark.parametrize("margin", [None, 1.0])
def test_without_an_interval_only_an_infinite_gain_passes(margin):
    def passes(difference):
        found = comparison(None, None, False, difference)
        return not gates.failures(found, no_worse="m", margin=margin)

    assert list(map(passes, (math.inf, -0.1, -math.inf))) == [False, False, True]


def test_in_a_comparison_require_is_about_the_candidate():
    found = comparison(None, None, True, difference=0.25)
    assert gates.failures(found, require=["m>0.7", "only_in_baseline<=0"]) == [
        "only_in_baseline is 3, but must be <= 0."
    ]
