"""The difference of a mean over rows, with its interval and p-value, for many groups at once.

A mean is Σa / Σb over samples, as in a report. The variance of a difference is the two means'
variances less twice their covariance, which is 0 where no sample is in both runs.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import betainc, stdtr, stdtrit  # type: ignore[import-untyped,unused-ignore]

from lossd.tensors import Array
from lossd_service.engine.compare import loops
from lossd_service.engine.report.moments import LEAST_SQUARES, QUANTILE, Ratio, Z

Terms: TypeAlias = tuple[Array, Array | None]  # each sample's a, and its b unless that is 1

# Half the precision of a mean. The same scores may differ by this from device to device, and
# consistently so, which must not pass for a difference between models.
_ROUNDING = 5e-7
# Where each of the sums of `add_products` is among those of `add_plain_products`.
_FROM_PLAIN = np.array(
    [[3, 1, 5, 1], [1, 0, 2, 0], [5, 2, 4, 2], [1, 0, 2, 0], [1, 0, 2, 0], [0] * 4]
)


class Test(NamedTuple):
    """NaN where the samples give no measure of spread."""

    low: Array
    high: Array
    p_value: Array


class Estimates(NamedTuple):
    """A place in each for every group."""

    baseline: Array
    candidate: Array
    samples: Array  # the candidate's
    test: Test
    exact: Array  # whether the test is McNemar's


def t_test(difference: Array, error: Array, freedom: Array, scale: Array) -> Test:
    """`scale` is the size of the figures that differ."""
    least = _ROUNDING * np.maximum(1, np.abs(scale))
    error = np.where((difference == 0) & (error < least), 0, np.maximum(error, least))
    error = np.where(np.isfinite(error) & (freedom >= 1), error, np.nan)
    reach = stdtrit(freedom, QUANTILE) * error
    p_value = np.where(error == 0, 1, 2 * stdtr(freedom, -np.abs(difference) / error))
    return Test(difference - reach, difference + reach, p_value)


def mcnemar(gained: Array, lost: Array, size: Array) -> Test:
    """The exact p-value, and Bonett and Price's interval, which adds one row to each count."""
    fewer, more = np.minimum(gained, lost), np.maximum(gained, lost)
    p_value = np.where(more > 0, np.minimum(2 * betainc(more, fewer + 1, 0.5), 1), 1)
    centre = (gained - lost) / (size + 2)
    reach = Z * np.sqrt(((gained + lost + 2) / (size + 2) - centre**2) / (size + 2))
    return Test(np.maximum(centre - reach, -1), np.minimum(centre + reach, 1), p_value)


class Products:
    """For each group, the sums and products of one mean's terms in both runs."""

    def __init__(self, groups: int) -> None:
        self._plain = np.zeros((groups, 6))
        self._weighted = np.zeros((groups, 6, 4))

    def add(self, groups: Array, baseline: Terms | None, candidate: Terms | None) -> None:
        """A run that lacks these samples is None."""
        if baseline and candidate and baseline[1] is None and candidate[1] is None:
            loops.add_plain_products(self._plain, groups, baseline[0], candidate[0])
            return
        both = (terms or (np.zeros(len(groups)),) * 2 for terms in (baseline, candidate))
        filled = (
            np.ones(len(groups)) if term is None else term for terms in both for term in terms
        )
        loops.add_products(self._weighted, groups, *filled)

    def add_ratio(self, group: int, side: int, ratio: Ratio) -> None:
        """Samples that only this side has, already summed."""
        sums, at = self._weighted[group], slice(2 * side, 2 * side + 2)
        sums[at, at] += [[ratio.aa, ratio.ab], [ratio.ab, ratio.bb]]
        sums[4, at] += ratio.a, ratio.b
        sums[5, [side, 2]] += ratio.samples

    def in_both(self) -> Array:
        """The groups that have some weight in both runs."""
        return np.flatnonzero((self._weighted[:, 5, :2].T + self._plain[:, 0]).all(axis=0))

    def ratio(self, group: int, side: int) -> Ratio:
        sums, a, b = self._sums(np.array([group]))[..., 0].tolist(), 2 * side, 2 * side + 1
        return Ratio(sums[4][a], sums[4][b], sums[a][a], sums[a][b], sums[b][b], sums[5][side])

    def estimates(self, groups: Array, proportion: bool, paired: bool) -> Estimates:
        sums = self._sums(groups)
        totals, weights, (*samples, either, _) = sums[4, ::2], sums[4, 1::2], sums[5]
        means = totals / weights
        difference = means[1] - means[0]

        def covariance(i: int, j: int) -> Array:
            (aa, ab), (ba, bb) = sums[2 * i : 2 * i + 2, 2 * j : 2 * j + 2]
            centred = aa - means[j] * ab - means[i] * ba + means[i] * means[j] * bb
            return np.asarray(centred / weights[i] / weights[j])

        if paired:
            variance = covariance(0, 0) + covariance(1, 1) - 2 * covariance(0, 1)
            variance, freedom = variance * either / (either - 1), either - 1
        else:
            parts = [covariance(i, i) * n / (n - 1) for i, n in enumerate(samples)]
            variance = parts[0] + parts[1]
            welch = variance**2 / (
                parts[0] ** 2 / (samples[0] - 1) + parts[1] ** 2 / (samples[1] - 1)
            )
            freedom = np.fmax(welch, np.minimum(*samples) - 1)
        has_spread = (np.minimum(*samples) >= 2) & (
            np.minimum(sums[1, 1], sums[3, 3]) > LEAST_SQUARES
        )
        error = np.where(has_spread, np.sqrt(np.maximum(variance, 0)), np.nan)
        test = t_test(difference, error, freedom, means[0])
        if not proportion:
            return Estimates(means[0], means[1], samples[1], test, np.zeros(len(groups), bool))

        # Each sample is one row of weight 1, in both runs.
        exact = (weights == either).all(axis=0) & (sums[1, 1] == either) & (sums[1, 3] == either)
        exact &= (sums[0, 0] == totals[0]) & (sums[2, 2] == totals[1]) & (either > 0)
        # A variance of 0 would claim certainty, so such samples are counted as plain rows too.
        counted = exact | (error < _ROUNDING / either)
        size = np.where(exact, either, np.minimum(*(weights**2 / sums[[1, 3], [1, 3]])))
        gained = np.where(exact, totals[1] - sums[0, 2], np.maximum(difference, 0) * size)
        lost = np.where(exact, totals[0] - sums[0, 2], np.maximum(-difference, 0) * size)
        low, high, p_value = np.where(counted, mcnemar(gained, lost, size), test)
        return Estimates(
            means[0], means[1], samples[1], Test(low.clip(-1), high.clip(max=1), p_value), exact
        )

    def _sums(self, groups: Array) -> Array:
        """With the groups as the last axis."""
        sums = self._weighted[groups] + self._plain[groups][:, _FROM_PLAIN]
        return np.moveaxis(sums, 0, -1)
