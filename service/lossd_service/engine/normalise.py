"""log-softmax, from the same kernel as the losses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lossd.layout import Layout
from lossd.tensors import Array, Tensor
from lossd_service.engine import checks
from lossd_service.engine.backend import Backend
from lossd_service.engine.kernels.rows import Question
from lossd_service.engine.scores import Block, blocks_of


def normalised_blocks(
    backend: Backend, logits: Tensor, layout: Layout, check_input: bool, dtype: np.dtype[Any]
) -> Iterator[Array]:
    """Each block's log-probabilities, in order."""
    doubted = check_input

    def work(block: Block) -> Array:
        nonlocal doubted
        scores = block.scores()
        rows = backend.kernel(scores, np.zeros(len(scores), np.int64), Question(linear=False))
        checks.check_rows("logits", "logits", scores, rows, None, block.span, False)
        if doubted and not (block.width > 1 and checks.resemble_probabilities(scores, None)):
            doubted = False
        result: Array = np.subtract(
            checks.on_host(scores), rows.peak.astype(dtype)[:, None], dtype=dtype
        )
        result -= rows.log_sum.astype(dtype)[:, None]
        return result

    count = 0
    for result in backend.map(work, blocks_of(logits, layout)):
        count += len(result)
        yield result
    if doubted:
        checks.refuse_probabilities_as_logits(count, binary=False)
