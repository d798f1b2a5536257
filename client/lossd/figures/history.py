"""One metric of many runs, over step or time."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from lossd.display import counted, legible, number
from lossd.errors import InvalidInput, brief
from lossd.figures import axes
from lossd.figures.canvas import Canvas, Link, nowhere, share
from lossd.figures.figure import Figure
from lossd.models.runs import RunSummary

_TOP, _BOTTOM = 24, 250
_COLOURS = 8
_MOST_KEYS = 16


class _Point(NamedTuple):
    x: float
    value: float
    low: float
    high: float
    run: str


def history(
    runs: Iterable[RunSummary],
    metric: str = "loss",
    *,
    over: Literal["step", "time"] = "step",
    by: str | None = None,
    link: Link = nowhere,
) -> Figure:
    """Of `client.runs.list()`, with a line for each value of the tag `by`."""
    if over not in ("step", "time"):
        raise InvalidInput(f"over must be 'step' or 'time', not {brief(over)}.")
    title, runs = f"{legible(metric, 60)} over {over}", list(runs)
    lines: dict[str, list[_Point]] = defaultdict(list)
    for run in runs:
        x = run.step if over == "step" else run.created_at.timestamp()
        if x is not None and (value := run.value_of(metric)) is not None:
            ends = run.interval_of(metric)
            low, high = (ends.low, ends.high) if ends and ends.high < math.inf else (value, value)
            key = "" if by is None else run.tags.get(by, f"no {by}")
            lines[key].append(_Point(x, value, low, high, run.name))
    points = [point for line in lines.values() for point in line]
    lacking = "step or value" if over == "step" else "value"
    if not points:
        return Figure(title, f"Every run lacks its {lacking}." if runs else "There are no runs.")

    canvas, xs = Canvas(), [point.x for point in points]
    x_of = axes.numbers(xs, whole=True, rounded=False) if over == "step" else axes.times(xs)
    finite = [end for p in points if math.isfinite(p.value) for end in (p.low, p.high)]
    y_of = axes.vertical(canvas, axes.numbers(finite or [0]), _TOP, _BOTTOM)
    axes.horizontal(canvas, x_of, _BOTTOM, "step" if over == "step" else "created, in UTC")
    legend = [(f"series{at % _COLOURS}", key) for at, key in enumerate(sorted(lines))]
    for style, key in legend:
        line = sorted(point for point in lines[key] if math.isfinite(point.value))
        if len({point.x for point in line}) == len(line) > 1:
            band = [(p.x, p.high) for p in line] + [(p.x, p.low) for p in reversed(line)]
            canvas.path(((x_of(x), y_of(y)) for x, y in band), f"{style} band")
            canvas.path(((x_of(p.x), y_of(p.value)) for p in line), f"{style} curve")
        else:  # runs that share an x have no order to join them in
            for p in line:
                at = share(x_of(p.x))
                canvas.line(at, y_of(p.low), at, y_of(p.high), f"{style} whisker")
    for style, key in legend:
        for p in sorted(lines[key]):
            spread = f" ({number(p.low)} to {number(p.high)})" if p.low < p.high else ""
            with canvas.about(f"{p.run}: {number(p.value)}{spread}", link(run=p.run)):
                if math.isfinite(p.value):
                    radius = 4 if len(points) <= 150 else 2
                    canvas.dot(share(x_of(p.x)), y_of(p.value), radius, style)
                else:
                    canvas.text("∞", share(x_of(p.x)), 8, f"{style} middle infinite")

    caption = "Each point is a run, with its 95% interval where it has one."
    if infinite := len(points) - len(finite) // 2:
        caption += f" Infinite, and so above the chart: {counted(infinite, 'run')}."
    if left_out := len(runs) - len(points):
        caption += f" Left out, with no {lacking}: {counted(left_out, 'run')}."
    keys = [(style, legible(key, 40)) for style, key in legend[:_MOST_KEYS] if by is not None]
    if len(legend) > _MOST_KEYS:
        keys.append(("neutral", f"and {len(legend) - _MOST_KEYS:,} more"))
    return Figure(title, caption, canvas, _BOTTOM + 44, legend=keys)
