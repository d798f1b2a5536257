"""A comparison as people read it."""

from typing import TYPE_CHECKING

from lossd.display import Page, Section, number

if TYPE_CHECKING:
    from lossd.models.comparison import Comparison, Flips, Regressions

_MOST_ROWS = 8
_MOST_FLIPS = 5
_FIGURES = ("baseline", "candidate", "difference", "95% interval", "p")


def page(comparison: "Comparison") -> Page:
    c = comparison
    rows = f"{c.count:,} row{'' if c.count == 1 else 's'} paired by {c.pairing}"
    if not c.paired:
        rows = f"{c.candidate_count:,} and {c.baseline_count:,} rows, unpaired"
    metrics = [
        (name, d.baseline, d.candidate, *tested(d.difference, d.low, d.high, d.p_value), verdict)
        for name, d in c.metrics.items()
        for verdict in [d.verdict if d.verdict in ("worse", "better") else ""]
    ]
    unmatched = [
        (r.id, *("(absent)" if label is None else label for label in r[1:]))
        for r in c.unmatched[:_MOST_FLIPS]
    ]
    sections = [
        Section("Metrics", ("metric", *_FIGURES, ""), metrics),
        _regressions("Classes", "class", c.worse_classes),
        _regressions("Slices", "slice", c.worse_slices),
        _flips(f"Rows that broke: {c.broken_count:,}", c.broken),
        _flips(f"Rows that were fixed: {c.fixed_count:,}", c.fixed),
        Section("Rows that do not match", ("id", "baseline label", "candidate label"), unmatched),
    ]
    # The tables are cut short here anyway.
    notes = {name: note for name, note in c.notes.items() if not note.startswith("Holds the")}
    return Page(f"{c.candidate} against {c.baseline}: {rows}", sections, notes)


def signed(value: float) -> str:
    return f"{'+' if value > 0 else ''}{number(value)}"


def tested(
    difference: float | None, low: float | None, high: float | None, p_value: float | None
) -> tuple[str, str, str]:
    return (
        "" if difference is None else signed(difference),
        "" if low is None or high is None else f"{signed(low)} to {signed(high)}",
        "" if p_value is None else "<0.0001" if p_value < 1e-4 else f"{p_value:.4f}",
    )


def _regressions(title: str, column: str, table: "Regressions") -> Section:
    rows = [
        (
            *(r.name, r.metric, r.samples, r.baseline, r.candidate),
            *tested(r.difference, r.low, r.high, r.p_value),
            "worse" if r.significant else "may be chance",
        )
        for r in table[:_MOST_ROWS]
    ]
    header = column, "metric", "samples", *_FIGURES, ""
    return Section(f"{title} that got worse, the surest first", header, rows)


def _flips(title: str, table: "Flips") -> Section:
    shown = table[:_MOST_FLIPS]
    key = "id" if all(r.id is not None for r in shown) else "row"
    rows = [
        (getattr(r, key), r.label, r.baseline, r.candidate, r.baseline_loss, r.candidate_loss)
        for r in shown
    ]
    return Section(title, (key, "label", "was", "now", "loss was", "loss now"), rows)
