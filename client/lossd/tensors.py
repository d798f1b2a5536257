"""Arrays that are read a span at a time, so that nothing has to copy one whole."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

# numpy has no bfloat16. A one-field record carries the bits and refuses arithmetic on them.
BFLOAT16 = np.dtype([("bfloat16", "<u2")])


def widen(array: Array) -> Array:
    """The array in a dtype that numpy can compute with: bfloat16 becomes float32."""
    if array.dtype != BFLOAT16:
        return array
    return (array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def from_torch(tensor: "torch.Tensor") -> Array:
    """A torch tensor's values on the host, without a copy if they are there already."""
    torch = sys.modules["torch"]
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().resolve_neg().view(torch.int16).numpy(force=True).view(BFLOAT16)
    return tensor.numpy(force=True)


class Tensor(ABC):
    """An n-dimensional array, wherever it lies. Positions count elements in C order."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """Elements `start` to `stop`, flat and contiguous. May be the caller's own memory."""

    def reserve(self, start: int, stop: int) -> Callable[[], "Array | torch.Tensor"]:
        """A `read` for any thread to finish later, on the device where the elements lie.

        Whole rows of the last axis may come as a matrix, with whatever strides are cheapest.
        """
        return partial(self.read, start, stop)

    def move_last(self, axis: int) -> "Tensor":
        """The same elements with `axis` as the last one."""
        return HostTensor(self.whole()).move_last(axis)

    def whole(self) -> Array:
        return self.read(0, self.size).reshape(self.shape)

    def chunks(self, nbytes: int) -> Iterator[Array]:
        step = nbytes // self.dtype.itemsize
        for start in range(0, self.size, step):
            yield self.read(start, min(start + step, self.size))


class HostTensor(Tensor):
    """A numpy array of any strides and byte order."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.shape, array.dtype.newbyteorder("<"))
        self._array = array
        self._usable = array.flags.aligned and array.dtype == self.dtype  # without a copy

    def read(self, start: int, stop: int) -> Array:
        if self._usable and self._array.flags.c_contiguous:
            return self._array.reshape(-1)[start:stop]
        parts = list(_cover(self._array, start, stop))
        if self._usable and len(parts) == 1 and parts[0].flags.c_contiguous:
            return np.ravel(parts[0])
        return _fill(np.empty(stop - start, self.dtype), parts)

    def reserve(self, start: int, stop: int) -> Callable[[], Array]:
        if self._array.flags.c_contiguous or not _are_rows(self.shape, start, stop):
            return partial(self.read, start, stop)
        return partial(self._rows, start, stop)

    def _rows(self, start: int, stop: int) -> Array:
        parts: list[Array] = list(_cover(self._array, start, stop))
        # An axis of length 1 may have any stride, which numpy overlooks and torch refuses.
        if self._usable and len(parts) == 1 and parts[0].ndim == 2 and 1 not in parts[0].shape:
            return parts[0]
        width, classes_apart = self.shape[-1], self._array.strides[-1] != self.dtype.itemsize
        rows = np.empty(((stop - start) // width, width), self.dtype, "F" if classes_apart else "C")
        return _fill(rows, parts)

    def move_last(self, axis: int) -> Tensor:
        return HostTensor(np.moveaxis(self._array, axis, -1))


class ColumnsTensor(Tensor):
    """A matrix held as one array per column, as a data frame holds it."""

    def __init__(self, columns: Sequence[Array]) -> None:
        dtype = np.result_type(*{column.dtype for column in columns})
        super().__init__((len(columns[0]), len(columns)), dtype)
        self._columns = columns

    def read(self, start: int, stop: int) -> Array:
        width = len(self._columns)
        first, last = start // width, -(-stop // width)
        return self._rows(first, last).ravel()[start - first * width : stop - first * width]

    def reserve(self, start: int, stop: int) -> Callable[[], Array]:
        if not _are_rows(self.shape, start, stop):
            return partial(self.read, start, stop)
        return partial(self._rows, start // self.shape[1], stop // self.shape[1])

    def _rows(self, first: int, last: int) -> Array:
        return np.array([column[first:last] for column in self._columns], self.dtype).T


class DeviceTensor(Tensor):
    """A torch tensor on an accelerator."""

    def __init__(self, tensor: "torch.Tensor") -> None:
        super().__init__(tuple(tensor.shape), from_torch(tensor.new_empty(0, device="cpu")).dtype)
        self._tensor = tensor.detach()

    def read(self, start: int, stop: int) -> Array:
        return from_torch(self.reserve(start, stop)())

    def reserve(self, start: int, stop: int) -> Callable[[], "torch.Tensor"]:
        # Gathered now, so that it follows the caller's own work on the caller's own stream.
        parts = [part.contiguous().view(-1) for part in _cover(self._tensor, start, stop)]
        span = parts[0] if len(parts) == 1 else sys.modules["torch"].cat(parts)
        return lambda: span

    def move_last(self, axis: int) -> Tensor:
        return DeviceTensor(self._tensor.movedim(axis, -1))


def _are_rows(shape: Shape, start: int, stop: int) -> bool:
    return len(shape) > 1 and start < stop and start % shape[-1] == stop % shape[-1] == 0


def _fill(whole: Array, parts: Iterable[Array]) -> Array:
    """Copies the parts one after the other down the first axis of `whole`."""
    # numpy copies records several times slower than the integers inside them.
    bits = partial(np.ndarray.view, dtype=np.uint16) if whole.dtype == BFLOAT16 else np.asarray
    rest = bits(whole)
    for part in parts:
        length = part.size // math.prod(whole.shape[1:])
        rest[:length].reshape(part.shape)[...] = bits(part)
        rest = rest[length:]
    return whole


def _cover(array: Any, start: int, stop: int) -> Iterator[Any]:
    """The fewest slices of a strided array that hold exactly elements `start` to `stop`."""
    if array.ndim <= 1 or start == stop == 0:
        yield array.reshape(-1)[start:stop]
        return
    inner = math.prod(array.shape[1:])
    first, last = -(-start // inner), stop // inner
    if first > last:
        yield from _cover(array[last], start % inner, stop % inner)
        return
    if start % inner:
        yield from _cover(array[first - 1], start % inner, inner)
    if first < last or start == stop:
        yield array[first:last]
    if stop % inner:
        yield from _cover(array[last], 0, stop % inner)
