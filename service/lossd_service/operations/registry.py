"""Storing, showing and deleting entries."""

import math
from functools import partial

import numpy as np
import torch

from lossd.api import registry as api
from lossd.calls import Call
from lossd.errors import InvalidInput
from lossd.models.base import Nothing, Options
from lossd.models.registry import (
    Collection,
    Definition,
    Entry,
    EntryPage,
    EntrySummary,
    GivenArray,
    Matrix,
    PageOptions,
    checked_name,
)
from lossd.tensors import Array, Shape, Tensor, widen
from lossd_service.engine.definitions import build_similarity, build_weights, declared_classes
from lossd_service.operations.context import Context, Handlers, handles
from lossd_service.settings import Settings
from lossd_service.store.entries import Content

_PIECE_ELEMENTS = 1 << 19


def put_entry(collection: Collection, context: Context, call: Call[Definition]) -> Entry:
    name, definition, settings = checked_name(call.address["name"]), call.options, context.settings
    settings.enforce("max_classes", declared_classes(definition) or 0, "classes")
    array = next((_canonical(key, call.required(key), settings) for key in definition.arrays), None)
    if collection == "weights":
        class_count = len(build_weights(definition))
    else:
        class_count = build_similarity(definition, array, torch.device("cpu")).size
    settings.enforce("max_classes", class_count, "classes")
    summary = context.catalogue.store.put(collection, name, Content(definition, array), class_count)
    return _shown(collection, context, summary, definition, None if array is None else array.shape)


def get_entry(collection: Collection, context: Context, call: Call[Options]) -> Entry:
    store = context.catalogue.store
    summary = store.find(collection, call.address["name"])
    return _shown(collection, context, summary, *store.outline(collection, summary.ref))


def list_entries(collection: Collection, context: Context, call: Call[PageOptions]) -> EntryPage:
    return context.catalogue.store.page(collection, call.options)


def delete_entry(collection: Collection, context: Context, call: Call[Options]) -> Nothing:
    context.catalogue.store.delete(collection, call.address["name"])
    return Nothing()


def get_array(context: Context, call: Call[Options]) -> GivenArray:
    store = context.catalogue.store
    summary = store.find("similarities", call.address["name"])
    if (shape := store.outline("similarities", summary.ref)[1]) is None:
        raise InvalidInput(
            f"{summary.ref} is of kind {summary.kind}, and its entry shows all that defines it."
        )
    context.reserve(8 * math.prod(shape))
    array = store.content("similarities", summary.ref).array
    assert array is not None
    return GivenArray(similarity=summary.ref, array=array)


def get_matrix(context: Context, call: Call[Options]) -> Matrix:
    entry = context.catalogue.similarity(call.address["name"])
    similarity, size = entry.value, entry.value.size
    context.settings.enforce("max_dense_classes", size, "classes in a matrix")
    every = torch.arange(size, device=similarity.device)
    blocks = torch.split(every, max(1, _PIECE_ELEMENTS // size))
    pieces = (similarity.rows(labels).cpu().numpy() for labels in blocks)
    matrix = context.collect((size, size), np.dtype(np.float64), pieces)
    return Matrix(similarity=entry.summary.ref, matrix=matrix)


def _canonical(field: str, tensor: Tensor, settings: Settings) -> Array:
    """The same values are the same content, whichever dtype they came in."""
    if field == "matrix":
        settings.enforce("max_dense_classes", max(tensor.shape, default=0), "matrix rows")
    settings.enforce("max_entry_bytes", 8 * tensor.size, f"bytes of {field}")
    array = widen(tensor.whole())
    with np.errstate(all="ignore"):
        narrow = array.astype(np.float32, copy=False)
    lossless = narrow is array or np.array_equal(narrow, array)
    return narrow if lossless else array.astype(np.float64, copy=False)


def _shown(
    collection: Collection,
    context: Context,
    summary: EntrySummary,
    definition: Definition,
    shape: Shape | None,
) -> Entry:
    arguments = definition.model_dump(exclude={"classes"}, exclude_none=True)
    if shape is not None:
        arguments |= {field: {"shape": list(shape)} for field in definition.arrays}
    values = None
    if collection == "weights":
        weights = build_weights(definition)
        values = np.where(np.isnan(weights), np.array(None), weights).tolist()
    return Entry(
        **dict(summary),
        classes=definition.class_names,
        definition=arguments,
        values=values,
        versions=context.catalogue.store.versions(collection, summary.name),
    )


def _handlers(operations: api.CollectionApi) -> Handlers:
    collection = operations.collection
    return (
        handles(operations.list, partial(list_entries, collection))
        | handles(operations.put, partial(put_entry, collection))
        | handles(operations.get, partial(get_entry, collection))
        | handles(operations.delete, partial(delete_entry, collection))
    )


HANDLERS = (
    _handlers(api.SIMILARITIES)
    | handles(api.GET_MATRIX, get_matrix)
    | handles(api.GET_ARRAY, get_array)
    | _handlers(api.WEIGHTS)
)
