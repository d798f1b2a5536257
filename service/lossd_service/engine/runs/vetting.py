"""Records that were made elsewhere: whether any scores could have given them."""

import math
from collections.abc import Mapping

import numpy as np

from lossd.errors import InvalidInput
from lossd.tensors import Array, Tensor, widen
from lossd_service.engine.refusals import show
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.scheme import Scheme

_INTEGERS = "row", "label", "prediction", "rank", "sample"
_ALWAYS = "row", "label", "prediction", "rank", "confidence", "brier", "cross_entropy", "loss"
_SLACK = 1e-4  # for rounding
_LARGEST = 1e280  # so that no run's sum overflows


class Vetted:
    """A batch's columns, of which any span can be had as `Records`."""

    def __init__(
        self, scheme: Scheme, columns: Mapping[str, Tensor], rows: int, label_rows: bool
    ) -> None:
        self._scheme = scheme
        self._columns = columns
        self._rows = rows
        self._label_rows = label_rows
        self._check_names()
        self.count = columns["row"].size
        for name, column in columns.items():
            if column.shape != (self.count,):
                raise InvalidInput(
                    f"{name} must have one value for each record, so shape ({self.count},), "
                    f"but has {column.shape}."
                )

    @np.errstate(all="ignore")
    def records(self, start: int, stop: int) -> Records:
        first = max(start - 1, 0)  # the record before, which these must follow
        values = {name: widen(column.read(first, stop)) for name, column in self._columns.items()}
        check = _Check({name: array.astype(np.float64) for name, array in values.items()}, first)
        self._check_integers(check)
        self._check_figures(check)
        soft = {"soft": check.values.pop("soft") != 0} if "soft" in values else {}
        return Records.from_arrays(check.values | soft)[start - first :]

    def _check_names(self) -> None:
        scheme = self._scheme
        promised = {
            "simloss": (scheme.similarity is not None, "a similarity"),
            "rps": (scheme.kinship.kind == "ordinal", "an ordinal similarity"),
            "log_odds": (scheme.class_count == 2, "two classes"),
        }
        if missing := [name for name in _ALWAYS if name not in self._columns]:
            raise InvalidInput(f"{missing[0]} is required.")
        for name, (wanted, feature) in promised.items():
            if wanted and name not in self._columns:
                raise InvalidInput(f"{name} is required, as the run has {feature}.")
            if name in self._columns and not wanted:
                raise InvalidInput(f"{name} is only for a run that has {feature}.")
        if "soft" in self._columns and not self._label_rows:
            raise InvalidInput("soft is only for label_rows.")

    def _check_integers(self, check: "_Check") -> None:
        scheme, values = self._scheme, check.values
        for name in filter(values.__contains__, _INTEGERS):
            end = self._rows if name in ("row", "sample") else scheme.class_count
            whole = values[name] == values[name].round()
            fine = whole & (values[name] >= 0) & (values[name] < end)
            check(name, fine, f"a whole number from 0 to {end - 1:,}")
        row, label = values["row"], values["label"]
        check("row", np.diff(row, prepend=-1) > 0, "above the one before")
        if (sample := values.get("sample")) is not None:
            follows = (np.diff(sample, prepend=-1) == 0) | (sample > np.append(-1, row[:-1]))
            check("sample", follows & (sample <= row), "the first row of this row's sample")
        right = label == values["prediction"]
        check("rank", (values["rank"] == 0) == right, "0 just where the prediction is the label")
        if not self._label_rows:
            check("label", label != scheme.ignored_class, "a class that the run does not ignore")
        if scheme.shares is not None:
            counted = ~np.isnan(scheme.shares[label.astype(np.int64)])
            check("label", counted, "a class that has a weight")

    def _check_figures(self, check: "_Check") -> None:
        options, values = self._scheme.options, check.values
        for name, most in (("confidence", 1), ("brier", 2), ("rps", 1), ("weight", _LARGEST)):
            if name in values:
                fine = (values[name] >= 0) & (values[name] <= most + _SLACK)
                check(name, fine, f"from 0 to {most}")
        if "soft" in values:
            check("soft", np.isin(values["soft"], (0, 1)), "true or false")
        if "log_odds" in values:
            check("log_odds", ~np.isnan(values["log_odds"]), "a number")
        weight = np.maximum(values.get("weight", 1.0), 1.0)
        # nll takes its input as given, and epsilon lifts a probability above 1.
        least = -math.log1p(options.epsilon) - _SLACK
        signed = options.chosen_loss == "nll" or options.epsilon
        for name, lowest in (
            ("cross_entropy", least),
            ("simloss", least),
            ("loss", -_LARGEST if signed else -_SLACK * weight),
        ):
            if name in values:
                check(name, values[name] >= lowest, "a loss that scores can have")
                fine = (values[name] * weight <= _LARGEST) | (values[name] == np.inf)
                check(name, fine, "infinite, or small enough to be summed")


class _Check:
    def __init__(self, values: dict[str, Array], first: int) -> None:
        self.values = values
        self._first = first

    def __call__(self, name: str, fine: Array, rule: str) -> None:
        if not fine.all():
            at = int(fine.argmin())
            found = show(self.values[name][at])
            raise InvalidInput(f"{name}[{self._first + at}] is {found}, but must be {rule}.")
