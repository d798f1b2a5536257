"""The list of runs, with one metric over step or time."""

import csv
import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from lossd import Client, figures
from lossd.errors import InvalidInput
from lossd.models.runs import RunSummary
from lossd_service.dashboard import grids, links
from lossd_service.dashboard.responses import page, unchanged, whole_number

_PER_PAGE = 50
_METRICS = "loss", "accuracy", "macro_f1", "ece"
_FIELDS = {"run": "name", "step": "step", "rows": "count", "updated": "updated_at"}
_LONGEST_FILTER = 2000
_MOST_LINES = 8


def listing(client: Client, request: Request) -> Response:
    every, query = client.runs.list(), request.query_params
    state = [(run.name, run.created_at, run.batches) for run in every]
    version = hashlib.sha256(repr(state).encode()).hexdigest()[:16]
    if same := unchanged(request, version):
        return same
    if not every:
        kept = client.similarities.list()
        return page(
            request, "welcome.html", version=version, similarities=kept, url=request.base_url
        )

    runs = _matching(every, query.get("q", ""))
    metrics = ["loss", *dict.fromkeys(name for run in every for name in run.metrics)]
    metric = query.get("metric", "loss")
    stepped = 2 * sum(run.step is not None for run in every) >= len(every)
    over: Any = query.get("over", "step" if stepped else "time")
    by = query.get("by", _telling_tag(every)) or None
    sort, descending = query.get("sort", "updated"), query.get("order", "down") == "down"
    last = max(1, -(-len(runs) // _PER_PAGE))
    at = min(max(whole_number(request, "page", 1), 1), last)
    shown = _sorted(runs, sort, descending)[(at - 1) * _PER_PAGE : at * _PER_PAGE]
    columns = list(dict.fromkeys([*_METRICS, *([metric] if metric in metrics else [])]))
    rows = [(run, [grids.metric(run, name) for name in columns]) for run in shown]
    kept_query = {name: query.get(name) for name in ("q", "metric", "over", "by", "sort", "order")}
    return page(
        request,
        "runs.html",
        version=version,
        query=query,
        again=partial(links.address, "/", **kept_query),
        total=len(every),
        matching=len(runs),
        choices={"metrics": metrics, "tags": sorted({key for run in every for key in run.tags})},
        chosen={"metric": metric, "over": over, "by": by, "sort": sort, "descending": descending},
        figure=figures.history(runs, metric, over=over, by=by, link=links.run),
        columns=columns,
        rows=rows,
        reasons=dict.fromkeys(cell.reason for _, cells in rows for cell in cells if cell.reason),
        pages=(at, last),
    )


def _matching(runs: Sequence[RunSummary], text: str) -> list[RunSummary]:
    """Every term must fit: key=value is a whole tag, and any other is a part of a name or tag."""
    if len(text) > _LONGEST_FILTER:
        raise InvalidInput(f"A filter has at most {_LONGEST_FILTER:,} characters.")
    terms = next(csv.reader([" ".join(text.splitlines())], delimiter=" "), [])

    def fits(run: RunSummary, term: str) -> bool:
        key, equals, value = term.partition("=")
        if equals:
            return key in run.tags and value in ("", run.tags[key])
        words = run.name, *run.tags, *run.tags.values()
        return any(term.casefold() in word.casefold() for word in words)

    return [run for run in runs if all(fits(run, term) for term in terms)]


def _sorted(runs: Sequence[RunSummary], column: str, descending: bool) -> list[RunSummary]:
    """Runs that lack the value come last, either way."""

    def value(run: RunSummary) -> Any:
        return getattr(run, _FIELDS[column]) if column in _FIELDS else run.value_of(column)

    ranked = sorted((run for run in runs if value(run) is not None), key=value, reverse=descending)
    return ranked + [run for run in runs if value(run) is None]


def _telling_tag(runs: Sequence[RunSummary]) -> str:
    """The commonest tag that parts the runs into a few lines."""
    keys = Counter(key for run in runs for key in run.tags)
    for key, _ in keys.most_common(16):
        if 1 < len({run.tags[key] for run in runs if key in run.tags}) <= _MOST_LINES:
            return key
    return ""
