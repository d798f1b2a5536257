"""`compare`, of two stored runs."""

from contextlib import ExitStack
from functools import partial
from io import BufferedIOBase

from lossd.api import comparison as api
from lossd.calls import Call
from lossd.errors import InvalidInput
from lossd.models.comparison import CompareOptions, Comparison
from lossd_service.engine.compare.comparison import PIECES_IN_HAND, compare, memory_needed
from lossd_service.engine.compare.sides import Matrix, Side
from lossd_service.operations.context import Context, handles
from lossd_service.operations.runs.views import RunView, viewing


def compare_runs(context: Context, call: Call[CompareOptions]) -> Comparison:
    names = call.address["baseline"], call.address["candidate"]
    with viewing(context, *names) as views, ExitStack() as files:

        def scratch() -> BufferedIOBase:
            return files.enter_context(context.scratch())

        baseline, candidate = (_side(context, view) for view in views)
        context.reserve(sum(map(memory_needed, (baseline, candidate))))
        each = partial(context.backend.map, most_in_hand=PIECES_IN_HAND)
        return compare(baseline, candidate, call.options, each, scratch)


def _side(context: Context, view: RunView) -> Side:
    if not view.count:
        raise InvalidInput(f"Run {view.name!r} has no rows to compare.")
    matrix = None
    if reference := view.scheme.similarity_ref:
        entry = context.catalogue.similarity(reference)
        matrix = Matrix(entry.summary.content_hash, by_name=entry.classes is not None)
    chunks = view.chunks if view.keeps_rows else None
    return Side(
        view.name,
        view.scheme,
        view.count,
        view.has_ids,
        view.slice_names,
        matrix,
        view.summary,
        chunks,
    )


HANDLERS = handles(api.COMPARE_RUNS, compare_runs)
