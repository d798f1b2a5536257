"""Two runs, with what got worse first."""

from collections.abc import Iterator
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from lossd import Client, figures
from lossd.comparison_display import tested
from lossd.display import counted, reason_for
from lossd.errors import InvalidInput, NotFound
from lossd.figures.canvas import Link, nowhere
from lossd.figures.differences import worst_first
from lossd.models.comparison import Comparison, Flips, Regressions
from lossd.models.runs import RunSummary
from lossd_service.dashboard import grids, links
from lossd_service.dashboard.grids import Cell, Grid
from lossd_service.dashboard.responses import page
from lossd_service.http.problems import status_of

_FIGURES = "baseline", "candidate", "difference", "95% interval", "p"
_SAID_ELSEWHERE = "pairing", "broken", "fixed"


def comparison(client: Client, request: Request) -> Response:
    runs = {run.name: run for run in client.runs.list()}
    query = request.query_params
    # Of two runs that were ticked in the list, the older is the baseline.
    ticked = sorted(runs.keys() & query.getlist("run"), key=lambda name: runs[name].created_at)
    older, newer, *_ = [*ticked, "", ""]
    names = query.get("baseline", older), query.get("candidate", newer)
    form = {"names": names, "runs": [name for name, run in runs.items() if run.count]}
    if not all(names):
        return page(request, "compare.html", **form)
    try:
        found = client.runs.compare(*names)
    except (InvalidInput, NotFound) as error:
        return page(request, "compare.html", status_of(error), **form, message=str(error))
    verdicts = [each.verdict for each in found.metrics.values()]
    return page(
        request,
        "compare.html",
        **form,
        comparison=found,
        tally={verdict: verdicts.count(verdict) for verdict in ("worse", "better", "unclear")},
        figure=figures.differences(found),
        metrics=_metrics(found),
        notes={key: note for key, note in found.notes.items() if key not in _SAID_ELSEWHERE},
        tables=[grid for grid in _tables(found, runs.get(found.candidate)) if grid.rows],
    )


def _metrics(found: Comparison) -> Grid:
    rows = [
        [
            grids.name(name),
            Cell(d.verdict or "not tested", style=f"verdict {d.verdict}" if d.verdict else "quiet"),
            *(grids.amount(v, reason_for(name, v, found.notes)) for v in (d.baseline, d.candidate)),
            *_tested(d.difference, d.low, d.high, d.p_value, found.notes.get(name)),
        ]
        for name, d in worst_first(found)
    ]
    caption = "What got worse first. A verdict needs the whole interval on one side of 0."
    return Grid("metrics", "Metrics", ("metric", "verdict", *_FIGURES), rows, caption, named=2)


def _tables(found: Comparison, candidate: RunSummary | None) -> Iterator[Grid]:
    link: Link = nowhere
    if candidate and candidate.keep_rows:
        link = partial(links.rows, candidate.name)

    def of_slice(label: str) -> str | None:
        name, _, value = label.partition("=")
        return link(slice=name, value=value)

    yield _regressions("class", "Classes that got worse", found.worse_classes, link)
    yield _regressions("slice", "Slices that got worse", found.worse_slices, of_slice)
    yield _flips("broken", "Rows that broke", found.broken_count, found.broken)
    yield _flips("fixed", "Rows that were fixed", found.fixed_count, found.fixed)
    absent = Cell("absent", style="odd")
    rows = [[absent if cell is None else grids.name(cell) for cell in r] for r in found.unmatched]
    columns = "id", "baseline's label", "candidate's label"
    yield Grid("unmatched", "Rows that do not match", columns, rows, named=3)


def _regressions(column: str, title: str, table: Regressions, link: Link) -> Grid:
    rows = [
        [
            grids.name(r.name, link(label=r.name)),
            grids.name(r.metric),
            Cell("worse", style="verdict worse")
            if r.significant
            else Cell("may be chance", style="verdict unclear"),
            grids.amount(r.samples),
            grids.loss(r.baseline),
            grids.loss(r.candidate),
            *_tested(r.difference, r.low, r.high, r.p_value),
        ]
        for r in table
    ]
    caption = "The surest first. The verdict allows for how many were tested."
    columns = column, "metric", "verdict", "samples", *_FIGURES
    return Grid(column, title, columns, rows, caption, named=3)


def _flips(id: str, title: str, count: int, table: Flips) -> Grid:
    key = "row" if None in table.id else "id"
    rows = [
        [
            grids.amount(r.row) if key == "row" else grids.name(r.id),
            *map(grids.name, (r.label, r.baseline, r.candidate)),
            *map(grids.loss, (r.baseline_loss, r.candidate_loss)),
        ]
        for r in table
    ]
    caption = f"{counted(count, 'row')}, the largest change in loss first."
    if len(table) < count:
        caption = f"The {len(table):,} of {count:,} with the largest change in loss."
    columns = key, "label", "was predicted", "is predicted", "loss was", "loss is"
    return Grid(id, title, columns, rows, caption, named=4)


def _tested(
    difference: float | None,
    low: float | None,
    high: float | None,
    p_value: float | None,
    note: str | None = None,
) -> list[Cell]:
    change, interval, p = tested(difference, low, high, p_value)
    first = grids.amount(difference, note or "One of the two values is infinite or undefined.")
    first = first if first.style else first._replace(text=change)
    return [first, Cell(interval, low, style="quiet"), Cell(p, p_value, style="quiet")]
