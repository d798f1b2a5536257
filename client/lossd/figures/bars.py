"""Amounts as bars."""

from collections.abc import Sequence

import numpy as np

from lossd.display import counted, legible, number
from lossd.errors import InvalidInput
from lossd.figures import axes
from lossd.figures.canvas import Canvas, Link, nowhere, share
from lossd.figures.figure import Figure
from lossd.models.registry import Entry
from lossd.models.report import Report

BAR_HEIGHT = 36
_MOST_NAMED = 24
_MOST_COLUMNS = 200


def top_confusions(report: Report, link: Link = nowhere, most: int = 20) -> Figure:
    """The commonest mistakes, as label → prediction."""
    title, rows = "Top confusions", report.confusions[:most]
    if not rows:
        wrong = report.metrics.get("accuracy") not in (None, 1)
        return Figure(title, "The report lists none." if wrong else "There are no mistakes.")
    canvas = Canvas()
    for at, row in enumerate(rows):
        amount = counted(row.count, "row")
        amount = amount if row.weight == row.count else f"weight {number(row.weight)}"
        tip = f"{legible(row.label)} → {legible(row.prediction)}: {amount}"
        with canvas.about(tip, link(label=row.label, prediction=row.prediction)):
            name = f"{legible(row.label, 18)} → {legible(row.prediction, 18)}"
            _named_bar(canvas, at, name, amount, row.weight / rows[0].weight, "wrong")
    caption = "Label → prediction, the commonest first."
    return Figure(title, caption, canvas, BAR_HEIGHT * len(rows), margins="flush")


def weights(entry: Entry) -> Figure:
    """Stored class weights, from `client.weights.get`."""
    if (values := entry.values) is None:
        raise InvalidInput(f"{entry.ref} is a similarity, not class weights.")
    names = entry.classes or range(len(values))
    caption = "How much each class's rows count in a loss."
    if missing := values.count(None):
        caption += f" It is undefined for {counted(missing, 'class')}, whose count was 0."
    if len(values) > _MOST_NAMED:
        return _columns(entry.ref, caption, names, np.array(values, float))
    canvas, most = Canvas(), max(value or 0 for value in values) or 1
    for at, (name, value) in enumerate(zip(names, values, strict=True)):
        with canvas.about(f"{legible(name)}: {number(value)}"):
            _named_bar(canvas, at, legible(name, 36), number(value), (value or 0) / most, "right")
    return Figure(entry.ref, caption, canvas, BAR_HEIGHT * len(values), margins="flush")


def _named_bar(canvas: Canvas, at: int, name: str, amount: str, part: float, style: str) -> None:
    y = at * BAR_HEIGHT
    canvas.rect(0, y, "100%", BAR_HEIGHT - 2, "target")
    canvas.text(name, 0, y + 11, "name")
    canvas.text(amount, "100%", y + 11, "end")
    canvas.rect(0, y + 22, "100%", 6, "field", rx=3)
    canvas.rect(0, y + 22, share(part), 6, style, rx=3)


def _columns(title: str, caption: str, names: Sequence[object], values: np.ndarray) -> Figure:
    """The heaviest first. Where they are too many, evenly spaced ranks stand for the rest."""
    order = np.argsort(-values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    shown = order[np.linspace(0, len(order) - 1, min(len(order), _MOST_COLUMNS)).astype(int)]
    if len(shown) < len(order):
        caption += f" The bars are {len(shown)} evenly spaced ranks of {len(order):,}."
    canvas, bottom = Canvas(), 260
    y = axes.vertical(canvas, axes.numbers([0, float(values[order[0]])]), 10, bottom)
    for at, column in enumerate(shown.tolist()):
        value = float(values[column])
        with canvas.about(f"{legible(names[column])}: {number(value)}"):
            x, width = share(at / len(shown)), share(0.85 / len(shown))
            canvas.rect(x, y(value), width, bottom - y(value), "right")
    canvas.text(legible(names[shown[0]], 20), 0, bottom + 14, "name")
    canvas.text(legible(names[shown[-1]], 20), "100%", bottom + 14, "name end")
    canvas.text("classes, the heaviest first", "50%", bottom + 34, "middle")
    return Figure(title, caption, canvas, bottom + 44)
