"""A request's scores as blocks of rows, each read once by the kernel."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from lossd.layout import Layout
from lossd.models.scoring import ScoreKind
from lossd.tensors import BFLOAT16, Array, DeviceTensor, Tensor
from lossd_service.engine.checks import on_host
from lossd_service.engine.refusals import Span

# Large enough that Python's share of a block is small, and small enough to stay in the cache.
_BLOCK_BYTES = 4 << 20
_DEVICE_BLOCK_ELEMENTS = 16 << 20  # for scores that are on the GPU already
_LARGE_BLOCK_BYTES = 12 << 20  # twice this is still small enough for the allocator to recycle
_BLOCK_ROWS = 65_536
_SHORT_BLOCK_ROWS = 8192


@dataclass(frozen=True, slots=True)
class Block:
    span: Span
    width: int
    _read: Callable[[], Array | torch.Tensor]

    def scores(self) -> Array | torch.Tensor:
        """As they were given, in a float dtype."""
        scores = self._read().reshape(len(self.span), self.width)
        if isinstance(scores, np.ndarray) and scores.dtype.kind != "f" and scores.dtype != BFLOAT16:
            return scores.astype(np.float64)
        return scores


def blocks_of(
    scores: Tensor, layout: Layout, *, large: bool = False, short: bool = False
) -> Iterator[Block]:
    if layout.class_axis is not None:
        scores = scores.move_last(layout.class_axis)
    elements = _BLOCK_BYTES // max(scores.dtype.itemsize, 2)
    if large:
        elements = _LARGE_BLOCK_BYTES // max(scores.dtype.itemsize, 4)
    if isinstance(scores, DeviceTensor):
        elements = _DEVICE_BLOCK_ELEMENTS
    count, width = math.prod(layout.rows), layout.width
    step = max(1, min(elements // width, _BLOCK_ROWS, _SHORT_BLOCK_ROWS if short else count))
    for start in range(0, count, step):
        span = Span(start, min(start + step, count), layout.rows)
        yield Block(span, width, scores.reserve(span.start * width, span.stop * width))


def with_both_classes(positive: Array | torch.Tensor, kind: ScoreKind) -> Array:
    """A binary task's (n, 1) scores as (n, 2)."""
    x = on_host(positive)[:, 0]
    both = np.empty((len(x), 2), np.result_type(x.dtype, np.float32), order="F")
    both[:, 1] = x
    if kind == "logits":
        both[:, 0] = 0
    elif kind == "probs":
        both[:, 0] = 1 - both[:, 1]
    else:
        both[:, 0] = np.log(-np.expm1(both[:, 1]))
    return both
