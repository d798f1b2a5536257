"""Creating, showing, listing and deleting runs."""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from lossd.calls import Call
from lossd.errors import Conflict, Unavailable, brief
from lossd.models.base import Nothing, Options
from lossd.models.registry import checked_name, split_reference
from lossd.models.runs import (
    BatchFilter,
    BatchPage,
    Headline,
    RunFilter,
    RunInfo,
    RunOptions,
    RunPage,
    RunSummary,
)
from lossd_service.operations.context import Context
from lossd_service.operations.jobs import checked_weights
from lossd_service.operations.runs.schemes import run_scheme
from lossd_service.operations.runs.views import RunView, viewing
from lossd_service.store.runs import tables
from lossd_service.store.runs.tables import Head, StoredRun


def create_run(context: Context, call: Call[RunOptions]) -> RunInfo:
    name = checked_name(call.address["name"])
    ensure_run(context, name, call)
    with viewing(context, name) as [view]:
        return _info(context, view)


def ensure_run(context: Context, name: str, call: Call[RunOptions]) -> StoredRun:
    options, values = call.options, None
    if (weights := call.tensors.get("weights")) is not None:
        context.settings.enforce("max_classes", weights.size, "class weights")
        values = checked_weights(weights).tolist()
    context.settings.enforce("max_classes", len(options.classes or ()), "classes")
    scheme = run_scheme(context, options, values, None)
    versions = {"similarity": scheme.similarity_ref, "weights": scheme.weights_ref}
    # Another server may insert the name first, which leaves only the comparing to do.
    with suppress(sa.exc.IntegrityError), context.database.writing() as connection:
        if tables.find(connection, name) is None:
            tables.insert(connection, name, options.model_copy(update=versions), values)
    with context.database.reading() as connection:
        run = tables.get(connection, name)
    _check_same(run, options, values)
    return run


def get_run(context: Context, call: Call[Options]) -> RunInfo:
    with viewing(context, call.address["name"]) as [view]:
        return _info(context, view)


def list_runs(context: Context, call: Call[RunFilter]) -> RunPage:
    limit = call.options.limit
    with context.database.reading() as connection:
        heads = tables.page(connection, call.options)
        tags = tables.tags_of(connection, heads)
        items = []
        for head in heads[:limit]:
            if head.headline is None:
                run = tables.get(connection, head.name)
                headline = _refreshed(context, RunView(context, connection, run))
            else:
                headline = Headline.model_validate_json(head.headline)
            items.append(RunSummary(**_listed(head, headline), tags=tags[head.id]))
    return RunPage(items=items, next=items[-1].name if len(heads) > limit else None)


def delete_run(context: Context, call: Call[Options]) -> Nothing:
    with context.database.writing() as connection:
        head = tables.lock(connection, checked_name(call.address["name"])).head
        tables.delete(connection, head)
    context.id_indexes.forget(head.id)
    context.database.shrink()
    return Nothing()


def list_batches(context: Context, call: Call[BatchFilter]) -> BatchPage:
    limit = call.options.limit
    with context.database.reading() as connection:
        run = tables.get(connection, checked_name(call.address["name"]))
        ids = tables.batch_ids(connection, run.head, call.options)
    return BatchPage(batch_ids=ids[:limit], next=ids[limit - 1] if len(ids) > limit else None)


def _check_same(run: StoredRun, options: RunOptions, weight_values: list[float] | None) -> None:
    """A bare name stands for the run's version, even if the name has had another since."""
    ours, theirs = ({**dict(each), "loss": each.chosen_loss} for each in (run.options, options))
    for field in ("similarity", "weights"):
        if ours[field] and theirs[field] == split_reference(ours[field])[0]:
            theirs[field] = ours[field]
    ours["weights"] = ours["weights"] or run.weight_values
    theirs["weights"] = theirs["weights"] or weight_values
    for field in sorted(ours, key=lambda field: field == "loss"):  # which follows from others
        if ours[field] != theirs[field]:
            raise Conflict(
                f"Run {run.head.name!r} exists with {field}={brief(ours[field])}, not "
                f"{brief(theirs[field])}. Use another name, or delete that run first."
            )


def _info(context: Context, view: RunView) -> RunInfo:
    run = view.run
    stored = run.head.headline
    headline = Headline.model_validate_json(stored) if stored else _refreshed(context, view)
    return RunInfo(
        **_listed(run.head, headline),
        tags=run.options.tags,
        options=run.options,
        weight_values=run.weight_values,
        classes=run.columns.classes if run.columns else run.options.classes,
    )


def _refreshed(context: Context, view: RunView) -> Headline:
    """A headline that was too dear to update with a batch is brought up to date when it is read."""
    headline = view.headline()
    with suppress(Unavailable), context.database.writing() as connection:  # a full disk can list
        tables.save_headline(connection, view.run.head, headline)
    return headline


def _listed(head: Head, headline: Headline) -> dict[str, Any]:
    progress = head.progress
    own = ("name", "step", "created_at", "updated_at", "similarity", "weights", "keep_rows")
    counted = ("class_count", "batches", "count", "repeats")
    return {
        **vars(headline),
        **{field: getattr(head, field) for field in own},
        **{field: getattr(progress, field) for field in counted},
        "slices": list(progress.slices),
        "has_ids": progress.id_type is not None,
    }
