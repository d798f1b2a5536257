"""From the options that ask for several similarities to their matrices."""

import hashlib

import torch

from lossd.errors import InvalidInput
from lossd.models.scoring import ScoreOptions
from lossd.tensors import Array
from lossd_service.engine.classes import Classes
from lossd_service.engine.similarities import Ordinal, Reordered, Similarity, bytes_held
from lossd_service.engine.stacks import Stack
from lossd_service.engine.sweeps import Sweep, Variant
from lossd_service.operations.catalogue import Loaded
from lossd_service.operations.context import Context

_KINDS_WITH = {"r": ("ordinal",), "lower_bound": ("matrix", "embeddings", "tree")}

Member = tuple[Variant, Loaded[Similarity]]


def members_of(
    context: Context, options: ScoreOptions, similarity: Loaded[Similarity] | None
) -> list[Member]:
    """The entries listed, then the values swept over the request's own `similarity`."""
    members: list[Member] = []
    for reference in options.similarities:
        entry = context.catalogue.similarity(reference)
        members.append((Variant(entry.summary.ref), entry))
        held = bytes_held(loaded.value for _, loaded in members)
        context.settings.enforce("max_entry_bytes", held, "bytes of similarities")
    for parameter, kinds in _KINDS_WITH.items():
        if values := getattr(options, f"sweep_{parameter}"):
            if similarity is None or similarity.summary.kind not in kinds:
                found = (
                    similarity and f"{similarity.summary.ref} is of kind {similarity.summary.kind}"
                )
                raise InvalidInput(
                    f"sweep_{parameter} varies a similarity of kind {' or '.join(kinds)}, "
                    f"but {found or 'none is named; pass similarity=<its name>'}."
                )
            ref = similarity.summary.ref
            members += [(Variant(ref, **{parameter: value}), similarity) for value in values]
    return members


def sweep_of(
    context: Context, members: list[Member], classes: Classes | None, weights: Array | None
) -> Sweep:
    """With every matrix in the order of `classes`."""
    orders = [entry.order_of(classes) if classes else None for _, entry in members]
    key = tuple(
        (
            entry.summary.content_hash,
            variant.r,
            variant.lower_bound,
            None if order is None else hashlib.sha256(order.data).digest(),
        )
        for (variant, entry), order in zip(members, orders, strict=True)
    )

    def build() -> Stack:
        tabled: list[Similarity] = []
        source, bounds = None, []
        for (variant, entry), order in zip(members, orders, strict=True):
            if variant.lower_bound is not None:
                source = source or context.catalogue.without_lower_bound(entry, order)
                bounds.append(variant.lower_bound)
                continue
            matrix = entry.value
            if variant.r is not None:
                matrix = Ordinal(matrix.size, variant.r, matrix.device)
            tabled.append(matrix if order is None else Reordered(matrix, order))
        if (device := context.backend.device).type == "cuda":
            torch.cuda.synchronize(device)  # the workers read them on streams of their own
        return Stack(tabled, source, bounds)

    stack = context.catalogue.cache.get(key, build)
    return Sweep([variant for variant, _ in members], stack, weights)
