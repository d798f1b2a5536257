"""From a summary to its Report."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lossd.models.report import Interval, Report
from lossd_service.engine.report import tables
from lossd_service.engine.report.histograms import Histograms
from lossd_service.engine.report.metrics import means_of, metrics_of
from lossd_service.engine.report.metrics.kinds import Figure, Mean, Metric, Rescaled, Undefined
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.spread import loss_histogram
from lossd_service.engine.report.summary import Summary
from lossd_service.engine.report.sums import Sums, loss_totals
from lossd_service.engine.report.totals import Bins, Cells, Totals

# Slices share these, so that a report with a thousand of them stays small.
_ROWS_IN_SLICES = 50_000  # of per_class, and of calibration
_CONFUSIONS_IN_SLICES = 20_000
_FEWEST_IN_A_SLICE = 10


class _Limits(NamedTuple):
    """The most rows of each table."""

    classes: int
    bins: int
    confusions: int


@np.errstate(all="ignore")
def compose(summary: Summary, device: str) -> Report:
    scheme, composer = summary.scheme, _Composer(summary.scheme, device)
    whole = _Limits(scheme.class_count, scheme.options.bins, scheme.options.confusions)
    count = max(1, sum(len(sliced.groups) for sliced in summary.slices.values()))
    rows, confusions = (
        max(shared // count, _FEWEST_IN_A_SLICE)
        for shared in (_ROWS_IN_SLICES, _CONFUSIONS_IN_SLICES)
    )
    limits = _Limits(rows, rows, min(confusions, whole.confusions))
    slices = {}
    for name, sliced in summary.slices.items():
        for value in sorted(sliced.groups, key=_numbers_first):
            group = sliced.groups[value]
            report = composer.report(sliced.sums, group, limits, slice_name=name, slice_value=value)
            slices[value if len(summary.slices) == 1 else report.title] = report
    return composer.report(summary.whole, 0, whole, summary.histograms, slices=slices)


def _numbers_first(value: str) -> tuple[float, str]:
    try:
        number = float(value)
    except ValueError:
        return math.inf, value
    return math.inf if math.isnan(number) else number, value


class _Composer:
    def __init__(self, scheme: Scheme, device: str) -> None:
        self._scheme = scheme
        self._device = device
        self._metrics = metrics_of(scheme)
        self._means = [mean.name for mean in means_of(scheme)]

    def report(
        self,
        sums: Sums,
        group: int,
        limits: _Limits,
        histograms: Histograms | None = None,
        **fields: Any,
    ) -> Report:
        scheme = self._scheme
        [losses], soft = loss_totals(sums.losses, group), sums.losses.group(group)[1][-1].any()
        if scheme.sweep and sums.swept:
            swept = loss_totals(sums.swept, group)
            fields["simlosses"] = scheme.sweep.results(swept, scheme.options.reduction)
        totals = self._totals(sums, group, histograms)
        sums.check_range(group)
        found = Findings(totals)
        for metric in self._metrics:
            found.add(metric)

        per_class = tables.per_class(totals, limits.classes)
        confusions, confusion_count = tables.confusions(totals, limits.confusions)
        notes, bound = found.notes, totals.macro_auroc and totals.macro_auroc[1]
        if bound is not None:
            notes["auroc"] = f"From binned scores; the exact figure is within {bound:.2g} of it."
        if soft:
            notes["soft_labels"] = (
                "cross_entropy uses soft labels whole; the other metrics take the likeliest label."
            )
        if len(per_class) < (occurring := len(totals.averaged.column)):
            notes["per_class"] = f"Holds the {len(per_class):,} commonest of {occurring:,} classes."
        if 0 < len(confusions) < confusion_count:
            notes["confusions"] = f"Holds the {len(confusions):,} largest of {confusion_count:,}."
        if sums.spread is not None:  # all rows, and not a slice
            fields["loss_histogram"] = loss_histogram(sums.spread)
            fields["class_order"] = tables.class_order(totals)
        return Report(
            loss=losses.sum if scheme.options.reduction == "sum" else losses.mean,
            count=losses.count,
            weight_sum=losses.weight_sum,
            infinite_rows=losses.infinite_rows,
            finite_loss=losses.finite_mean,
            similarity=scheme.similarity_ref,
            weights=scheme.weights_ref,
            device=self._device,
            class_count=scheme.class_count,
            metrics=found.values,
            intervals=found.intervals,
            notes=notes,
            auroc_error=bound,
            per_class=per_class,
            confusions=confusions,
            calibration=tables.calibration(totals, limits.bins),
            worst=tables.worst(scheme, sums.worst.group(group)),
            **fields,
        )

    def _totals(self, sums: Sums, group: int, histograms: Histograms | None) -> Totals:
        keys, cells = sums.cells.group(group)
        filled, in_bins = sums.bins.group(group)
        bins = np.zeros((len(Bins._fields), self._scheme.options.bins))
        bins[:, filled] = in_bins
        return Totals(
            self._scheme,
            Cells(*np.divmod(keys, self._scheme.class_count), *cells),
            Bins(*bins),
            dict(zip(self._means, sums.moments.ratios(group), strict=True)),
            areas=sums.ranking.areas(group) if sums.ranking else None,
            macro_auroc=histograms.macro_auroc() if histograms else None,
            has_histograms=histograms is not None,
            tempered=sums.tempered.group(group)[1].sum(axis=1) if sums.tempered else None,
        )


@dataclass(slots=True)
class Findings:
    totals: Totals
    values: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, Interval] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def add(self, metric: Metric) -> None:
        try:
            if not self.totals.weight:
                raise Undefined("No row counts, or every sample weight is 0.")
            self.values[metric.name] = self._value(metric)
        except Undefined as reason:
            self.values[metric.name], self.notes[metric.name] = None, str(reason)

    def _value(self, metric: Metric) -> float:
        match metric:
            case Figure():
                return metric.value(self.totals)
            case Rescaled(function=function):
                if interval := self.intervals.get(metric.mean):
                    low, high = function(interval.low), function(interval.high)
                    self.intervals[metric.name] = Interval(low=low, high=high)
                return function(self.totals.ratios[metric.mean].mean)
            case Mean():
                return self._mean(metric)

    def _mean(self, metric: Mean) -> float:
        ratio = self.totals.ratios[metric.name]
        if not ratio.b:
            raise Undefined("There are no mistakes.")
        if interval := ratio.interval(metric.proportion):
            low, high = (min(max(end, min(0, ratio.mean)), metric.most) for end in interval)
            self.intervals[metric.name] = Interval(low=low, high=high)
        elif ratio.mean == math.inf:
            self.notes[metric.name] = "Infinite, as a label has probability 0; so no interval."
        elif ratio.samples < 2:
            self.notes[metric.name] = "No interval, as that takes two samples or more."
        else:
            self.notes[metric.name] = "No interval, as its squares are beyond float64's range."
        return min(ratio.mean, 1) if metric.proportion else ratio.mean
