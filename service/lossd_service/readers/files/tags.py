"""Columns of ids and of slices as a call's tensors."""

import numpy as np

from lossd.tags import MISSING, SLICE_PREFIX, Tag, tag_tensors
from lossd.tensors import HostTensor, Tensor
from lossd_service.readers.files import cells, names
from lossd_service.readers.files.cells import Cells


def ids(column: Cells) -> Tag:
    """Text goes as Arrow holds it, which is how a tag does too."""
    if (integers := cells.integers(column)) is not None:
        return Tag(HostTensor(integers))
    strings = cells.filled(column)
    _, offsets, data = strings.buffers()
    ends = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
    text = np.frombuffer(data, np.uint8)[ends[0] : ends[-1]]
    return Tag(None, HostTensor(text), HostTensor((ends - ends[0]).astype(np.int64)))


def slice_tensors(name: str, column: Cells) -> dict[str, Tensor]:
    codes, texts = cells.coded(column)
    values = [str(names.whole(t)) if "." in t and names.whole(t) is not None else t for t in texts]
    distinct = list(dict.fromkeys(value or MISSING for value in values))
    places = {value: at for at, value in enumerate(distinct)}
    codes = np.array([places[value or MISSING] for value in values], np.int32)[codes]
    listed = tag_tensors("slices", {name: distinct})
    return {**listed, SLICE_PREFIX + name: HostTensor(codes)}
