"""Scales, and the round numbers that mark them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from lossd.figures.canvas import Canvas, share

_DAY = 86_400
_TIME_STEPS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, _DAY, 2 * _DAY, 7 * _DAY)


@dataclass(frozen=True, slots=True)
class Scale:
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def __call__(self, value: float) -> float:
        """From 0 to 1. Halved first, so that no span of floats overflows."""
        return (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2)


def numbers(values: Iterable[float], *, whole: bool = False, rounded: bool = True) -> Scale:
    """Covers finite values. If `rounded` it ends on ticks, and else on the values."""
    low, high = _span(values, 1 if whole else 0)
    step = max(_round_step(high / 4 - low / 4), 1 if whole else 0)
    if rounded and abs(high) < 1e300 > abs(low):
        low, high = math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step
    return Scale(low, high, [(at, _short(at, step)) for at in _multiples(step, low, high)])


def times(seconds: Iterable[float]) -> Scale:
    low, high = _span(seconds, 1)
    least = (high - low) / 4
    step = next((s for s in _TIME_STEPS if s >= least), _DAY * _round_step(least / _DAY))
    form = "%H:%M:%S" if step < 60 else "%H:%M" if high - low < _DAY else "%d %b %Hh"
    form = form if step < _DAY else "%d %b" if high - low < 300 * _DAY else "%b %Y"
    marks = _multiples(step, low, high) or [low]
    return Scale(low, high, [(at, f"{datetime.fromtimestamp(at, UTC):{form}}") for at in marks])


def fractions() -> Scale:
    return Scale(0, 1, [(fifth / 5, f"{20 * fifth}%") for fifth in range(6)])


def vertical(canvas: Canvas, scale: Scale, top: float, bottom: float) -> Callable[[float], float]:
    """Draws the grid, and returns each value's y."""

    def y(value: float) -> float:
        return bottom - scale(value) * (bottom - top)

    for at, label in scale.ticks:
        canvas.line(0, y(at), "100%", y(at), "grid")
        canvas.text(label, -8, y(at), "end")
    return y


def horizontal(canvas: Canvas, scale: Scale, y: float, title: str) -> None:
    """Takes 44 pixels below `y`."""
    canvas.line(0, y, "100%", y, "axis")
    for at, label in scale.ticks:
        canvas.line(share(scale(at)), y, share(scale(at)), y + 4, "axis")
        canvas.text(label, share(scale(at)), y + 14, "middle")
    canvas.text(title, "50%", y + 34, "middle")


def _span(values: Iterable[float], least: float) -> tuple[float, float]:
    low, high = min(values := list(values)), max(values)
    if high - low > max(abs(high) * 1e-9, 1e-300):
        return low, high
    room = max(least, abs(high) * 1e-9) if least else max(abs(high) / 20, 1e-300) if high else 1
    return (low - room if low else 0), high + room


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * 0.8)


def _multiples(step: float, low: float, high: float) -> list[float]:
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [at * step for at in range(first, last + 1)]


def _short(value: float, step: float) -> str:
    for unit, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if unit <= abs(value) < 1000 * unit and step >= unit / 10:
            return f"{value / unit:.4g}{letter}"
    return f"{value:.10g}"
