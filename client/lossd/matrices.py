"""What makes an array a similarity matrix, for the registry and for `lossd.nn` alike."""

import numpy as np

from lossd.errors import InvalidInput
from lossd.tensors import Array

_ROUNDING = 0.008  # one step of bfloat16 at 1


def checked_similarities(matrix: Array, lowest: int) -> Array:
    """Square, within [lowest, 1] and with a unit diagonal, up to rounding."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InvalidInput(f"matrix must be square, C × C, but has shape {matrix.shape}.")
    fine = (matrix >= lowest - _ROUNDING) & (matrix <= 1 + _ROUNDING)
    refuse_first("matrix", matrix, fine, f"similarities must lie in [{lowest}, 1]")
    np.fill_diagonal(fine, matrix.diagonal() >= 1 - _ROUNDING)
    refuse_first("matrix", matrix, fine, "the diagonal must be 1, as a class is like itself")
    return matrix


def refuse_first(field: str, array: Array, fine: Array, rule: str) -> None:
    if not fine.all():
        row, column = divmod(int(fine.argmin()), array.shape[1])
        value = array[row, column]
        raise InvalidInput(f"{field}, row {row}, column {column} is {value:.6g}, but {rule}.", row)
