"""Gates for CI: conditions on a report or a comparison, each of which passes or says why not.

reasons = gates.failures(comparison, require=["accuracy>=0.9"], no_worse=["cross_entropy"])
"""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from lossd.errors import InvalidInput, brief
from lossd.models.base import unknown
from lossd.models.comparison import Comparison
from lossd.models.report import Report

_RELATIONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONDITION = re.compile(r"\s*(\w+)\s*([<>]=?)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*")
_REPORT_FIELDS: tuple[str, ...] = ("loss", "count", "infinite_rows")
_COMPARISON_FIELDS = ("count", "only_in_baseline", "only_in_candidate", "different_labels")


@dataclass(frozen=True, slots=True)
class Requirement:
    metric: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _CONDITION.fullmatch(text)):
            raise InvalidInput(
                f"{brief(text)} is not a condition: write a metric, one of >=, <=, > and <, and "
                "a number, as in 'accuracy>=0.9'. In a shell it needs the quotes."
            )
        return cls(match[1], match[2], float(match[3]))

    def failure(self, result: Report | Comparison) -> str | None:
        if isinstance(result, Report):
            values, fields = dict(result.metrics), _REPORT_FIELDS
        else:
            values = {name: found.candidate for name, found in result.metrics.items()}
            fields = _COMPARISON_FIELDS
        values |= {name: getattr(result, name) for name in fields}
        _check_name(self.metric, values, result)
        if (value := values.get(self.metric)) is None:
            return _missing(self.metric, "is undefined", result)
        if _RELATIONS[self.relation](value, self.bound):
            return None
        # All the digits, where rounding would make the failure look like a pass.
        shown = f"{value:.6g}" if float(f"{value:.6g}") != self.bound else repr(value)
        return f"{self.metric} is {shown}, but must be {self.relation} {self.bound:.15g}."


class Gates:
    """Mistakes in the conditions are raised here, before there is a result to judge."""

    def __init__(
        self,
        require: str | Iterable[str] = (),
        no_worse: str | Iterable[str] = (),
        margin: float | None = None,
    ) -> None:
        self._requirements = [Requirement.parse(text) for text in _each(require)]
        self._no_worse, self._margin = _each(no_worse), margin
        if margin is not None and not self._no_worse:
            raise InvalidInput("A margin is for the metrics of no-worse, and none is named.")
        if margin is not None and not 0 <= margin < math.inf:
            raise InvalidInput(f"The margin must be a finite number, 0 or more, not {margin}.")

    def failures(self, result: Report | Comparison) -> list[str]:
        """A reason for each gate that fails. A metric that the result lacks is InvalidInput."""
        reasons = [requirement.failure(result) for requirement in self._requirements]
        for metric in self._no_worse:
            if not isinstance(result, Comparison):
                raise InvalidInput("no-worse needs a comparison of two runs.")
            reasons.append(self._worsening(metric, result))
        return [reason for reason in reasons if reason]

    def _worsening(self, metric: str, comparison: Comparison) -> str | None:
        _check_name(metric, comparison.metrics, comparison)
        found = comparison.metrics.get(metric)
        if found is None or found.harm is None:
            return _missing(metric, "has no interval to judge by", comparison)
        least, most = found.harm
        change = f"it went from {found.baseline:.6g} to {found.candidate:.6g}"
        if found.low is not None:
            change += (
                f", and the difference's 95% interval is {found.low:+.4g} to {found.high:+.4g}"
            )
        if self._margin is None:
            return f"{metric} is worse: {change}." if least > 0 else None
        if most <= self._margin:
            return None
        verb = "is" if least > self._margin else "may be"
        return f"{metric} {verb} worse by more than {self._margin:g}: {change}."


def failures(
    result: Report | Comparison,
    *,
    require: str | Iterable[str] = (),
    no_worse: str | Iterable[str] = (),
    margin: float | None = None,
) -> list[str]:
    """The reason for each gate that fails: none, if all pass.

    `require` holds conditions such as "accuracy>=0.9"; in a comparison, on the candidate. A metric
    of `no_worse` fails when its whole interval is on the worse side or, with a `margin`, unless
    the interval rules out being worse by more than that. An undefined metric fails.
    """
    return Gates(require, no_worse, margin).failures(result)


def _each(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _check_name(metric: str, known: Mapping[str, object], result: Report | Comparison) -> None:
    """A metric that only one of two runs has is known, by its note."""
    if metric not in known and not result.notes.get(metric, "").startswith("Not compared"):
        raise unknown("metric", metric, known)


def _missing(metric: str, lack: str, result: Report | Comparison) -> str:
    return f"{metric} {lack}. {result.notes.get(metric, '')}".rstrip()
