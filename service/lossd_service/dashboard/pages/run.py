"""One run, and its rows."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from lossd import Client
from lossd.display import counted, legible
from lossd.figures.canvas import nowhere
from lossd.models.runs import RunInfo
from lossd.runs import Run
from lossd_service.dashboard import links
from lossd_service.dashboard.grids import Cell
from lossd_service.dashboard.reports import (
    CLASS_COLUMNS,
    MAPPED_CONFUSIONS,
    MOST_CLASSES,
    Card,
    ReportView,
    class_cells,
    rows_grid,
)
from lossd_service.dashboard.responses import page, unchanged, whole_number

_ROWS_AT_FIRST, _MOST_ROWS = 100, 10_000


def overview(client: Client, request: Request) -> Response:
    run = client.runs.get(request.path_params["name"])
    info = run.info()
    if same := unchanged(request, _version(info)):
        return same
    by = request.query_params.get("by", next(iter(info.slices), None))
    report = run.report(by, confusions=MAPPED_CONFUSIONS)
    view = ReportView(report, partial(links.rows, run.name) if info.keep_rows else nowhere)
    many = info.keep_rows and len(report.per_class) > MOST_CLASSES
    return page(request, "run.html", run=info, view=view, by=by, many=many, version=_version(info))


def rows(client: Client, request: Request) -> Response:
    run, query = client.runs.get(request.path_params["name"]), request.query_params
    info = run.info()
    if same := unchanged(request, _version(info)):
        return same
    labels, predictions = query.getlist("label"), query.getlist("prediction")
    where = dict(zip(query.getlist("slice"), query.getlist("value"), strict=False))
    mistakes, limit = "mistakes" in query, whole_number(request, "limit", _ROWS_AT_FIRST)
    worst = run.worst(
        label=labels or None,
        prediction=predictions or None,
        where=where,
        mistakes=mistakes,
        limit=limit,
    )
    conditions = [
        *([f"label {_any_of(labels)}"] if labels else []),
        *([f"prediction {_any_of(predictions)}"] if predictions else []),
        *(f"{legible(name)} {legible(value)}" for name, value in where.items()),
    ]
    noun = "mistake" if mistakes else "row"
    caption = f"{counted(len(worst), noun)}, the highest loss first."
    cards = _class_cards(run, labels[0]) if len(labels) == len(conditions) == 1 else []
    cut = len(worst) == limit != (cards[0].value.value if cards else info.count)
    if cut:
        caption = f"The {counted(limit, noun)} with the highest losses."
    asked = {name: query.getlist(name) for name in ("label", "prediction", "slice", "value")}
    again = partial(links.rows, run.name, **{name: texts or None for name, texts in asked.items()})
    wider = cut and limit < _MOST_ROWS
    return page(
        request,
        "rows.html",
        run=info,
        version=_version(info),
        heading=f"Rows with {' and '.join(conditions)}" if conditions else "All rows",
        cards=cards,
        grid=rows_grid(worst, partial(links.rows, run.name), f"{noun.capitalize()}s", caption),
        views=[] if predictions else [("All", again()), ("Mistakes", again(mistakes=1))],
        chosen=int(mistakes),
        more=wider and again(mistakes=1 if mistakes else None, limit=min(10 * limit, _MOST_ROWS)),
    )


def _class_cards(run: Run, label: str) -> list[Card]:
    table = run.report(confusions=0).per_class
    found = (table[at] for at, name in enumerate(table.label) if str(name) == label)
    return [
        Card(name, cell, Cell(""))
        for row in found
        for name, cell in zip(CLASS_COLUMNS, class_cells(row), strict=True)
    ]


def _version(run: RunInfo) -> str:
    return f"{run.created_at.timestamp()}-{run.batches}"


def _any_of(names: list[str]) -> str:
    shown = [legible(name) for name in names[:5]]
    return " or ".join(shown + [f"{len(names) - 5:,} more"] * (len(names) > 5))
