"""Each metric in both runs, and how sure its difference is."""

import math
from collections.abc import Iterable

import numpy as np

from lossd.models.comparison import Difference, Method
from lossd_service.engine.compare.bootstrap import standard_errors
from lossd_service.engine.compare.gathering import Gathered
from lossd_service.engine.compare.means import Test, t_test
from lossd_service.engine.compare.sides import Common
from lossd_service.engine.compare.sums import WHOLE
from lossd_service.engine.report.compose import Findings, compose
from lossd_service.engine.report.metrics import metrics_of
from lossd_service.engine.report.metrics.kinds import Mean, Metric, Rescaled

_Found = tuple[Method, float, float, float]  # low, high and the p-value


class Differences:
    def __init__(self, common: Common, gathered: Gathered, seed: int) -> None:
        self._common, self._gathered = common, gathered
        self._paired = gathered.pairing != "none"
        self.notes: dict[str, str] = {}
        self._values = [self._values_of(side) for side in (0, 1)]
        self._errors = (
            self._bootstrap(seed) if gathered.sums.resampled and gathered.from_rows else {}
        )
        self._tests: dict[str, _Found | None] = {}
        self.metrics = {metric.name: self._difference(metric) for metric in common.shown}

    def _values_of(self, number: int) -> dict[str, float | None]:
        side, gathered = self._common.sides[number], self._gathered
        if gathered.from_rows:
            found = Findings(gathered.sums.totals(number))
            for metric in metrics_of(side.scheme):
                found.add(metric)
            values, notes = found.values, found.notes
        else:
            report = compose(side.summary(()), "")
            values, notes = report.metrics, report.notes
        for metric in self._common.compared:
            if values[metric.name] is None:
                self.notes[metric.name] = f"Undefined in {side.name}. {notes[metric.name]}"
        return values

    def _bootstrap(self, seed: int) -> dict[str, tuple[float, int]]:
        sums = self._gathered.sums
        blocks = [side.blocks for side in sums.sides]
        if not (found := standard_errors(blocks, len(self._common.names), self._paired, seed)):
            return {}
        errors, freedom = found
        return {f.name: (e, freedom) for f, e in zip(sums.resampled, errors.tolist(), strict=True)}

    def _difference(self, metric: Metric) -> Difference:
        baseline, candidate = (values[metric.name] for values in self._values)
        difference = test = None
        if metric in self._common.compared and baseline is not None and candidate is not None:
            difference = candidate - baseline
            if math.isfinite(difference):
                test = self._test(metric, baseline, difference)
            else:
                self._note_infinite(metric.name, (baseline, candidate))
                difference = None if math.isnan(difference) else difference
        self._tests[metric.name] = test
        method, low, high, p_value = test or (None,) * 4
        return Difference(
            baseline=baseline,
            candidate=candidate,
            difference=difference,
            low=low,
            high=high,
            p_value=p_value,
            method=method,
            higher_is_better=metric.higher_is_better,
        )

    def _test(self, metric: Metric, baseline: float, difference: float) -> _Found | None:
        found: _Found | None = None
        if isinstance(metric, Rescaled):
            found = self._rescaled(metric, baseline)
        elif isinstance(metric, Mean):
            products = self._gathered.sums.products[WHOLE][metric.name]
            estimates = products.estimates(np.array([0]), metric.proportion, self._paired)
            t: Method = "paired_t" if self._paired else "welch_t"
            found = _single("mcnemar" if estimates.exact[0] else t, estimates.test)
        elif metric not in self._gathered.sums.resampled:
            return None
        elif not self._gathered.from_rows:
            self.notes[metric.name] = "No interval, as the bootstrap needs the rows of both runs."
            return None
        elif metric.name in self._errors:
            figures = np.array([[difference, *self._errors[metric.name], baseline]]).T
            found = _single("bootstrap", t_test(*figures))
        if found is None:
            self.notes[metric.name] = "No interval, as the samples give no measure of spread."
        return found

    def _rescaled(self, metric: Rescaled, baseline: float) -> _Found | None:
        """The mean's interval, on the other scale as it is at the baseline."""
        test, start = self._tests[metric.mean], self._values[0][metric.mean]
        if test is None or start is None:
            return None
        method, low, high, p_value = test
        low, high = (metric.function(start + end) - baseline for end in (low, high))
        return method, low, high, p_value

    def _note_infinite(self, name: str, values: Iterable[float]) -> None:
        runs = [s.name for s, v in zip(self._common.sides, values, strict=True) if math.isinf(v)]
        self.notes[name] = (
            f"Infinite in {' and '.join(runs)}, so no interval. A label of probability 0 has an "
            "infinite loss, unless the run has an epsilon."
        )


def _single(method: Method, test: Test) -> _Found | None:
    low, high, p_value = (float(column[0]) for column in test)
    return None if math.isnan(p_value) else (method, low, high, p_value)
