"""How a report's rows are spread: over confidence, and over loss."""

import math

from lossd.display import counted, number
from lossd.figures import axes
from lossd.figures.canvas import Canvas, share
from lossd.figures.figure import Figure
from lossd.models.report import Report

_TOP, _BOTTOM, _HEIGHT = 10, 236, 280
_STRIP = 34  # of rows per bin, below the reliability diagram
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def reliability(report: Report) -> Figure:
    """Accuracy against confidence, with the number of rows in each bin."""
    title, bins = "Reliability", [row for row in report.calibration if row.accuracy is not None]
    if not bins:
        return Figure(title, "No row counts.")
    canvas, floor = Canvas(), _BOTTOM - _STRIP - 12
    y = axes.vertical(canvas, axes.fractions(), _TOP, floor)
    most = max(row.count for row in bins)
    for row in bins:
        span = row.high - row.low
        x, width = share(row.low + span * 0.06), share(span * 0.88)
        tip = f"Confidence {row.low:.0%} to {row.high:.0%}: {counted(row.count, 'row')}"
        with canvas.about(f"{tip}, {row.confidence:.1%} sure and {row.accuracy:.1%} right"):
            top, bottom = sorted((y(row.accuracy), y(min(row.confidence, 1))))
            gap = "wrong gap" if row.confidence > row.accuracy else "right gap"
            canvas.rect(x, bottom, width, floor - bottom, "right")
            canvas.rect(x, top, width, bottom - top, gap)
            tall = max(_STRIP * row.count / most, 1)
            canvas.rect(x, _BOTTOM - tall, width, tall, "neutral")
    canvas.line(0, floor, "100%", _TOP, "guide")
    canvas.text("rows", -8, _BOTTOM - _STRIP / 2 + 4, "end")
    axes.horizontal(canvas, axes.fractions(), _BOTTOM, "confidence in the predicted class")
    weight = sum(row.weight for row in bins)
    sure = sum(row.confidence * (row.weight / weight) for row in bins)
    right = sum(row.accuracy * (row.weight / weight) for row in bins)
    caption = f"On average {sure:.1%} sure and {right:.1%} right. Calibrated bars meet the line."
    legend = ("right", "accuracy"), ("wrong gap", "too sure"), ("right gap", "not sure enough")
    return Figure(title, caption, canvas, _HEIGHT, legend=legend)


def loss_histogram(report: Report) -> Figure:
    """The rows' losses on a logarithmic axis, with the mistakes told apart."""
    title, bins = "Loss per row", list(report.loss_histogram or ())
    if not bins:
        return Figure(title, "A slice has no histogram." if report.count else "No row counts.")
    # In powers of ten. The two bins at either end that have no width stand apart from the rest.
    edges = [math.log10(e) for row in bins for e in (row.low, row.high) if 0 < e < math.inf]
    low, high = math.floor(min(edges, default=0) + 1e-9), math.ceil(max(edges, default=0) - 1e-9)
    high = max(high, low + 1)
    wide = max((high - low) / 30, 1 / 6)
    powers = range(low, high + 1, math.ceil((high - low) / 6))
    ticks, places = [(float(power), _power(power)) for power in powers], []
    for row in bins:
        if row.low == math.inf:
            places.append((high + 2 * wide, wide, "Infinite loss"))
            ticks.append((high + 2.5 * wide, "∞"))
        elif row.low == 0:
            places.append((low - 1.4 * wide, wide, f"Loss below {row.high:g}"))
        elif row.high == math.inf:
            places.append((math.log10(row.low) + 0.4 * wide, wide, f"Loss above {row.low:g}"))
        else:
            about = f"Loss {row.low:.2g} to {row.high:.2g}"
            places.append((math.log10(row.low), math.log10(row.high / row.low), about))
    last = places[-1][0] + places[-1][1]
    x, canvas = axes.Scale(min(low, places[0][0]), max(high, last), ticks), Canvas()
    y = axes.vertical(
        canvas, axes.numbers([0, *(r.count for r in bins)], whole=True), _TOP, _BOTTOM
    )
    for row, (start, span, about) in zip(bins, places, strict=True):
        left, width = share(x(start + span * 0.06)), share(x(x.low + span * 0.88))
        with canvas.about(f"{about}: {counted(row.count, 'row')}, {row.mistakes:,} wrong"):
            top = min(y(row.count), _BOTTOM - 1.5)  # a lone row is often the one to see
            middle = _BOTTOM - (_BOTTOM - top) * row.mistakes / row.count
            canvas.rect(left, top, width, middle - top, "right")
            canvas.rect(left, middle, width, _BOTTOM - middle, "wrong")
    axes.horizontal(canvas, x, _BOTTOM, f"{loss_name(report)}, on a logarithmic scale")
    legend = ("right", "predicted correctly"), ("wrong", "mistakes")
    return Figure(title, _about_losses(report, bins[0].low == 0), canvas, _HEIGHT, legend=legend)


def loss_name(report: Report) -> str:
    """The metric that the loss is, unless weights, smoothing or a sum set it apart."""
    for name in ("simloss", "cross_entropy"):
        value = report.metrics.get(name)
        if value is not None and report.loss is not None and math.isclose(value, report.loss):
            return name
    return "loss"


def _about_losses(report: Report, has_lowest: bool) -> str:
    caption = "How many rows have each loss."
    if has_lowest:
        caption += " The first bar holds all below 0.0001."
    if report.infinite_rows:
        caption += (
            f" It is infinite in {counted(report.infinite_rows, 'row')}, where the label has"
            f" probability 0; the mean of the others is {number(report.finite_loss)}."
        )
    return caption


def _power(power: int) -> str:
    return f"{10.0**power:g}" if -3 <= power <= 3 else "10" + str(power).translate(_SUPERSCRIPT)
