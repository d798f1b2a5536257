"""Similarities and class weights."""

from collections.abc import Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from lossd import Client, figures
from lossd.display import legible
from lossd.models.registry import Collection, Entry, EntrySummary
from lossd.models.runs import RunSummary
from lossd.seriation import MOST_MAPPED
from lossd_service.dashboard import grids, links
from lossd_service.dashboard.grids import Cell, Grid
from lossd_service.dashboard.rendering import when
from lossd_service.dashboard.responses import page, whole_number

_MOST_RUNS = 500
_MOST_ITEMS = 20
_FORMULAS = {
    "ordinal": "S[i, j] = r^|i − j|",
    "matrix": "S = max(0, matrix − lower_bound) / (1 − lower_bound)",
    "embeddings": "S = max(0, cosine − lower_bound) / (1 − lower_bound)",
    "groups": "1 on the diagonal, similarity within a group, else 0",
    "tree": "1 − height(lowest common ancestor) / height(root), rescaled by lower_bound",
    "values": "The weights as given",
    "balanced": "N / (C · count)",
    "effective": "(1 − beta) / (1 − beta^count), scaled to mean 1",
}


def listing(client: Client, request: Request) -> Response:
    similarities = _entries("similarities", "Similarities", client.similarities.list())
    weights = _entries("weights", "Class weights", client.weights.list())
    return page(request, "registry.html", similarities=similarities, weights=weights)


def similarity(client: Client, request: Request) -> Response:
    entry = client.similarities.get(request.path_params["name"])
    tile = client.similarities.tile(entry.ref, start=whole_number(request, "start", 0))
    starts = {"Previous": max(tile.start - MOST_MAPPED, 0), "Next": tile.start + MOST_MAPPED}
    pager = {
        word: links.entry("similarities", entry.ref, start=start)
        for word, start in starts.items()
        if tile.start != start < entry.class_count
    }
    runs = client.runs.list(similarity=entry.name)
    return _entry(
        request, "similarities", entry, runs, figure=figures.similarity(tile), pager=pager
    )


def weights(client: Client, request: Request) -> Response:
    entry = client.weights.get(request.path_params["name"])
    runs = client.runs.list(weights=entry.name)
    return _entry(request, "weights", entry, runs, figure=figures.weights(entry), pager={})


def _entries(collection: Collection, title: str, entries: Sequence[EntrySummary]) -> Grid:
    rows = [
        [
            grids.name(entry.name, links.entry(collection, entry.name)),
            grids.name(entry.kind),
            grids.amount(entry.class_count),
            grids.amount(entry.version),
            Cell(when(entry.created_at), style="quiet"),
        ]
        for entry in entries
    ]
    columns = "name", "kind", "classes", "version", "stored (UTC)"
    return Grid(collection, title, columns, rows, named=2, order=(0, "ascending"))


def _entry(
    request: Request, collection: Collection, entry: Entry, runs: list[RunSummary], **values: Any
) -> Response:
    latest = sorted(runs, key=lambda run: run.updated_at, reverse=True)[:_MOST_RUNS]
    rows = [
        [
            grids.name(run.name, links.run(run.name)),
            grids.name(ref, links.entry(collection, ref)),
            grids.amount(run.count),
            grids.metric(run, "loss"),
            Cell(when(run.updated_at), style="quiet"),
        ]
        for run in latest
        if (ref := run.weights if collection == "weights" else run.similarity)
    ]
    caption = f"The latest {len(rows):,} of {len(runs):,}." if len(rows) < len(runs) else ""
    columns = "run", "version", "rows", "loss", "updated (UTC)"
    definition = {name: _argument(name, value) for name, value in entry.definition.items()}
    return page(
        request,
        "entry.html",
        collection=collection,
        entry=entry,
        formula=_FORMULAS[entry.definition.get("scheme", entry.kind)],
        definition=definition,
        runs=Grid("runs", "Runs that use it", columns, rows, caption, 2, (4, "descending")),
        **values,
    )


def _argument(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return " × ".join(f"{size:,}" for size in value["shape"])
    if isinstance(value, list):
        items = list(dict.fromkeys(value)) if name == "groups" else value
        first = (item if name == "edges" else [item] for item in items[:_MOST_ITEMS])
        shown = ", ".join(" → ".join(map(_item, item)) for item in first)
        more = len(items) - _MOST_ITEMS
        return f"{shown} and {more:,} more" if more > 0 else shown
    return legible(value)


def _item(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else legible(value, 60)
