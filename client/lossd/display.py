"""A result as people read it: a few short tables, as text or as HTML."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any
from unicodedata import combining, east_asian_width

if TYPE_CHECKING:
    from lossd.models.report import Report

_MOST_ROWS = 12
_MOST_MISTAKES = 5
_LONGEST_NAME = 40
_NAME_COLUMNS = {"metric", "class", "label", "prediction", "id", "slice", "was", "now"}
_NAME_COLUMNS |= {"baseline label", "candidate label", "similarity"}


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def cells(self) -> list[list[str]]:
        names = [column in _NAME_COLUMNS for column in self.header]
        return [
            [_name(cell) if name else number(cell) for name, cell in zip(names, row, strict=True)]
            for row in self.rows
        ]


@dataclass(frozen=True, slots=True)
class Page:
    headline: str
    sections: Sequence[Section]  # those without rows are not shown
    notes: Mapping[str, str]


def report_page(report: "Report") -> Page:
    return Page(_headline(report), list(_sections(report)), report.notes)


def as_text(page: Page) -> str:
    parts = [page.headline]
    for section in (section for section in page.sections if section.rows):
        rows = [list(section.header), *section.cells()]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(_padded, row, widths, section.header)).rstrip() for row in rows]
        parts.append("\n  ".join([section.title, *lines]))
    if notes := _notes(page.notes):
        parts.append("\n  ".join(["Notes", *notes]))
    return "\n\n".join(parts)


def as_html(page: Page) -> str:
    parts = [f"<p><strong>{escape(page.headline)}</strong></p>"]
    for section in (section for section in page.sections if section.rows):
        head = _html_row("th", section.header, section.header)
        body = "".join(_html_row("td", row, section.header) for row in section.cells())
        caption = f'<caption style="text-align:left">{escape(section.title)}</caption>'
        parts.append(f"<table>{caption}<thead>{head}</thead><tbody>{body}</tbody></table>")
    if notes := _notes(page.notes):
        parts.append(f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>")
    return f"<div>{''.join(parts)}</div>"


def number(value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return "undefined" if value is None else value
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'ch')) else 's'}"


def reason_for(metric: str, value: float | None, notes: Mapping[str, str]) -> str | None:
    """Why the loss or a metric is undefined or infinite, if it is."""
    if value is None:
        note = notes.get(metric, "No row counts, or every weight is 0.")
        return note if note.startswith("Undefined") else f"Undefined. {note}"
    if math.isfinite(value):
        return None
    if metric == "perplexity" and not notes.get("cross_entropy", "").startswith("Infinite"):
        return "Infinite, as it is beyond float64's range."
    return "Infinite, as a label has probability 0."


def _headline(report: "Report") -> str:
    parts = [
        counted(report.count, "row"),
        f"{report.class_count:,} classes",
        f"loss {number(report.loss)}",
        report.similarity and f"similarity {report.similarity}",
        report.weights and f"weights {report.weights}",
    ]
    opening = "" if report.slice_name is None else f"{_name(report.title)}: "
    return opening + ", ".join(filter(None, parts))


def _sections(report: "Report") -> Iterator[Section]:
    ranges = {name: f"{number(i.low)} to {number(i.high)}" for name, i in report.intervals.items()}
    metrics = [(name, value, ranges.get(name, "")) for name, value in report.metrics.items()]
    yield Section("Metrics", ("metric", "value", "95% interval"), metrics)
    swept = [(each.similarity, each.change, each.loss) for each in report.simlosses]
    yield Section("SimLoss by similarity", ("similarity", "with", "loss"), swept)
    yield from (_classes(report), _confusions(report), _worst(report), _slices(report))


def _classes(report: "Report") -> Section:
    table, title = report.per_class, "Classes"
    shown: Sequence[int] = range(len(table))
    if len(table) > _MOST_ROWS:
        title = f"Classes: the {_MOST_ROWS} of {len(table):,} with the lowest F1"
        shown = heapq.nsmallest(_MOST_ROWS, shown, key=lambda i: (table.f1[i], -table.count[i]))
    rows = [(r.label, r.count, r.precision, r.recall, r.f1) for r in map(table.__getitem__, shown)]
    return Section(title, ("class", "rows", "precision", "recall", "f1"), rows)


def _confusions(report: "Report") -> Section:
    rows = [(r.label, r.prediction, r.count) for r in report.confusions[:_MOST_MISTAKES]]
    return Section("Largest confusions", ("label", "prediction", "rows"), rows)


def _worst(report: "Report") -> Section:
    worst = report.worst[:_MOST_MISTAKES]
    key = "id" if worst and all(r.id is not None for r in worst) else "row"
    rows = [(getattr(r, key), r.label, r.prediction, r.confidence, r.loss) for r in worst]
    return Section("Highest losses", (key, "label", "prediction", "confidence", "loss"), rows)


def _slices(report: "Report") -> Section:
    shown, title = list(report.slices.values()), "Slices"
    if len(shown) > 2 * _MOST_ROWS:
        title = f"Slices: the {_MOST_ROWS} of {len(shown):,} with the highest loss"
        shown = heapq.nlargest(_MOST_ROWS, shown, key=lambda part: part.loss or 0.0)
    metrics = ("accuracy", "macro_f1", "ece")
    rows = [(r.title, r.count, r.loss, *map(r.metrics.get, metrics)) for r in shown]
    return Section(title, ("slice", "rows", "loss", *metrics), rows)


def _notes(notes: Mapping[str, str]) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for subject, note in notes.items():
        subjects.setdefault(note, []).append(subject)
    return [f"{', '.join(names)}: {note}" for note, names in subjects.items()]


def legible(value: object, longest: int | None = None) -> str:
    """A user's text on one line, with nothing that a terminal would obey or a page would hide."""
    text = str(value)
    if longest and len(text) > longest:
        text = text[: longest - 1] + "…"
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def _name(value: object) -> str:
    return legible(value, _LONGEST_NAME)


def _width(text: str) -> int:
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def _padded(cell: str, width: int, column: str) -> str:
    padding = " " * (width - _width(cell))
    return cell + padding if column in _NAME_COLUMNS else padding + cell


def _html_row(tag: str, cells: Sequence[str], header: Sequence[str]) -> str:
    sides = ("left" if column in _NAME_COLUMNS else "right" for column in header)
    # A notebook would typeset what lies between two dollar signs, unless its class says not to.
    opening = f'<{tag} class="tex2jax_ignore mathjax_ignore" style="text-align:'
    parts = (f'{opening}{s}">{escape(c)}</{tag}>' for s, c in zip(sides, cells, strict=True))
    return f"<tr>{''.join(parts)}</tr>"
