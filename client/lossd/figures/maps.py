"""Heat maps of one class against another."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lossd.display import counted, legible, number
from lossd.figures.bars import top_confusions
from lossd.figures.canvas import Canvas, Link, nowhere
from lossd.figures.figure import Figure
from lossd.models.base import Name
from lossd.models.charts import Tile
from lossd.models.report import Report
from lossd.seriation import MOST_MAPPED, seriate

_SIDE = 640  # that the cells share, within these limits:
_SMALLEST_NAMED, _LARGEST = 9, 64
_FEW = 4  # up to here, nothing is gained by leaving the user's own order
_LONGEST_NAME = 30
_LETTER = 0.58  # its usual width, by the font's size


class _Cell(NamedTuple):
    row: int
    column: int
    style: str
    strength: float  # from 0 to 1
    text: str
    tip: str
    href: str | None = None


def confusion_matrix(report: Report, link: Link = nowhere) -> Figure:
    """Labels against predictions, with similar classes together. Of many, the top confusions."""
    title, per_class = "Confusion matrix", report.per_class
    classes = list(dict.fromkeys([*per_class.label, *report.confusions.prediction]))
    if len(classes) > MOST_MAPPED or "per_class" in report.notes:
        top = top_confusions(report, link)
        return replace(top, caption=f"{top.caption} The classes are too many for a heat map.")
    if not classes:
        return Figure(title, "No row counts.")
    support = dict(zip(per_class.label, per_class.support, strict=True))
    mistakes = [(r.label, r.prediction, r.weight) for r in report.confusions if r.label in support]
    classes, groups, ordering = _in_order(report, classes, mistakes)
    place = {name: at for at, name in enumerate(classes)}
    hits = [(r.label, r.label, r.recall * r.support) for r in per_class if r.recall]
    worst = max((weight / support[label] for label, _, weight in mistakes), default=1) or 1
    weighted = per_class.support != per_class.count

    def cell(label: Name, prediction: Name, weight: float) -> _Cell:
        part = weight / support[label]
        style, strength = (
            ("right", part) if label == prediction else ("wrong", (part / worst) ** 0.75)
        )
        amount = f"weight {number(weight)}" if weighted else counted(round(weight), "row")
        tip = f"{legible(label)} → {legible(prediction)}: {amount}, {part:.1%} of the label"
        text = f"{part:.0%}" if weighted or weight >= 99_999.5 else f"{weight:,.0f}"
        href = link(label=label, prediction=prediction)
        return _Cell(place[label], place[prediction], style, strength, text, tip, href)

    cells = sorted(cell(*each) for each in hits + mistakes)
    canvas, width, height = _heat_map(classes, groups, cells, ("label", "prediction"), link)
    caption = f"Shaded by the share of each label's rows. {ordering}"
    if "confusions" in report.notes:
        caption += f" Only the {len(mistakes):,} largest confusions are drawn."
    legend = [("right", "correct, up to 100%"), ("wrong", f"mistaken, up to {worst:.0%}")]
    return Figure(title, caption, canvas, height, width, legend=legend[: 1 + bool(mistakes)])


def similarity(tile: Tile) -> Figure:
    """S[true class, other class], from `client.similarities.tile`."""
    classes, names = tile.classes, [legible(name) for name in tile.classes]
    cells = [
        _Cell(i, j, "right", value, f"{value:.2g}", f"{names[i]} → {names[j]}: {number(value)}")
        for i, row in enumerate(tile.matrix.tolist())
        for j, value in enumerate(row)
        if value >= 0.005
    ]
    canvas, width, height = _heat_map(classes, tile.groups, cells, ("true class", "other class"))
    caption = "The stronger a cell, the milder that mistake: from 0 (blank) to 1."
    if len(classes) < tile.class_count:
        last = tile.start + len(classes)
        caption += f" Classes {tile.start + 1:,} to {last:,} of {tile.class_count:,}."
    return Figure(tile.similarity, caption, canvas, height, width)


def _in_order(
    report: Report, classes: list[Name], mistakes: Sequence[tuple[Name, Name, float]]
) -> tuple[list[Name], Sequence[Name | None], str]:
    """By the similarity. What that leaves open, the classes or whole groups, goes by mistakes."""
    order = report.class_order
    if not (order and set(classes) <= set(order.label)):
        parts = _by_mistakes([[name] for name in classes], mistakes)
        about = "Classes that get confused sit together." if len(parts) > _FEW else ""
        return [name for [name] in parts], (), about
    about = f"In the order of {report.similarity}."
    if None in order.group:
        return order.label, (), about
    group_of = dict(zip(order.label, order.group, strict=True))
    blocks = [list(members) for _, members in groupby(order.label, group_of.get)]
    classes = [name for block in _by_mistakes(blocks, mistakes) for name in block]
    return classes, [group_of[name] for name in classes], f"Grouped by {report.similarity}."


def _by_mistakes(
    blocks: list[list[Name]], mistakes: Sequence[tuple[Name, Name, float]]
) -> list[list[Name]]:
    if len(blocks) <= _FEW:
        return blocks
    place = {name: at for at, block in enumerate(blocks) for name in block}
    affinity = np.zeros((len(blocks), len(blocks)))
    for label, prediction, weight in mistakes:
        affinity[place[label], place[prediction]] += weight
    affinity /= np.maximum(affinity.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return [blocks[at] for at in seriate(affinity)]


def _heat_map(
    classes: Sequence[Name],
    groups: Sequence[Name | None],
    cells: Iterable[_Cell],
    titles: tuple[str, str],
    link: Link = nowhere,
) -> tuple[Canvas, float, float]:
    """Where classes are too narrow to name, their groups are named instead."""
    blocks, start = [], 0
    for group, members in groupby(groups):
        blocks.append((start, (start := start + len(list(members))), group))
    blocks = [block for block in blocks if block[2] is not None]
    size = min(_SIDE / len(classes), _LARGEST)
    by_group = size < 11 and 1 < len(blocks) <= len(classes) / 2
    size = size if by_group else max(size, _SMALLEST_NAMED)
    font = 11 if by_group else min(size - 0.5, 12)
    spans = blocks if by_group else [(at, at + 1, name) for at, name in enumerate(classes)]
    spans = [span for span in spans if (span[1] - span[0]) * size >= font]
    room = font * _LETTER * max(len(legible(name, _LONGEST_NAME)) for *_, name in spans) + 10
    upright = room < size + 8 and not by_group
    angle = math.radians(60 if by_group or size > 16 else 90)  # slanted names need more room
    left, side = room + 22, size * len(classes)
    top = 42 if upright else room * math.sin(angle) + 28

    canvas = Canvas()
    canvas.rect(left, top, side, side, "field")
    for first, last, _ in blocks:
        x, y, length = left + first * size, top + first * size, (last - first) * size
        canvas.rect(x, y, length, length, "block")
        if first:
            canvas.line(left, y, left + side, y, "grid")
            canvas.line(x, top, x, top + side, "grid")
    down, across = (f"{title}, by group" if by_group else title for title in titles)
    canvas.text(down, -top - side / 2, 7, "middle", transform="rotate(-90)")
    canvas.text(across, left + side / 2, 7, "middle")
    for first, last, name in spans:
        middle, text = (first + last) / 2 * size, legible(name, _LONGEST_NAME)
        with canvas.about(legible(name), link(label=classes[first:last] if by_group else name)):
            canvas.text(text, left - 6, top + middle, "name end", font_size=font)
        x, y = left + middle, top - 10
        turn = None if upright else f"rotate({-math.degrees(angle):.0f} {x:.1f} {y + 4:.1f})"
        style, y = ("name middle", y) if upright else ("name", y + 4)
        canvas.text(text, x, y, style, font_size=font, transform=turn, aria_hidden="true")
    gap = 2 if size > 24 else 0.5
    for cell in cells:
        x, y = left + cell.column * size, top + cell.row * size
        with canvas.about(cell.tip, cell.href):
            shade = 0.04 + 0.96 * cell.strength
            canvas.rect(x + gap / 2, y + gap / 2, size - gap, size - gap, cell.style, opacity=shade)
            if size >= 7 * len(cell.text) + 6 and size >= 24:
                ink = "inverse" if shade > 0.7 else "name"
                canvas.text(cell.text, x + size / 2, y + size / 2, f"{ink} middle")
    overhang = (
        0 if upright else max(room * math.cos(angle) - (spans[-1][1] - spans[-1][0]) * size / 2, 0)
    )
    return canvas, math.ceil(left + side + overhang + 2), math.ceil(top + side + 2)
