"""Whatever holds the numbers, the same values give the same loss."""

import sys
import types

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from lossd import InvalidInput
from tests import oracle

X = np.array([[1, -2, 3], [0, 4, -1], [2, 2, 5], [-3, 1, 0]], np.float64)  # exact in every dtype
Y = [0, 1, 1, 0]
T = torch.tensor(X)


def misaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


SCORES = {
    "lists": X.tolist(),
    "tuples of ints": tuple(map(tuple, X.astype(int).tolist())),
    "list of arrays": list(X),
    "list of tensors with grad": list(T.clone().requires_grad_()),
    **{dtype: X.astype(dtype) for dtype in ("f2", "f4", ">f4", ">f8", "g", "i1", ">i8", "O")},
    "Fortran order": np.asfortranarray(X),
    "reversed strides": X[::-1, ::-1].copy()[::-1, ::-1],
    "every other column": X.repeat(2, axis=1)[:, ::2],
    "read-only and misaligned": misaligned(X.astype("f4")),
    "masked array without a mask": np.ma.array(X),
    "bfloat16": T.bfloat16(),
    "bfloat16 transposed with grad": T.T.contiguous().bfloat16().requires_grad_().T,
    "float8": T.to(torch.float8_e4m3fn),
    "result of a graph": T.clone().requires_grad_() * 1,
    "sparse tensor": T.to_sparse(),
    "data frame": pd.DataFrame(X),
    "mixed columns": pd.DataFrame(X).astype({0: "i1", 1: "f4"}),
    "long double columns": pd.DataFrame(X.astype("g")),
    "nullable columns": pd.DataFrame(X).astype("Float64"),
    "Arrow columns": pd.DataFrame(X).astype("float32[pyarrow]"),
    "series of lists": pd.Series(X.tolist()),
    "series of tensors with grad": pd.Series(list(T.bfloat16().requires_grad_())),
}
LABELS = {
    **{
        dtype: np.array(Y, dtype) for dtype in ("?", "i1", "u1", ">i2", "u2", "u4", "u8", "f2", "O")
    },
    "booleans": list(map(bool, Y)),
    "whole floats": list(map(float, Y)),
    "numpy scalars": list(np.array(Y)),
    "column": np.array(Y)[:, None],
    "tensor": torch.tensor(Y),
    "bfloat16": torch.tensor(Y).bfloat16(),
    "list of tensors": list(torch.tensor(Y)),
    "series": pd.Series(Y, index=[3, 2, 1, 0]),
    "nullable series": pd.Series(Y, dtype="Int64"),
    "categories": pd.Series(Y, dtype=pd.CategoricalDtype([1, 0])),
    "one-column frame": pd.DataFrame({"y": Y}),
    "Arrow": pa.array(Y),
    "one-hot lists": np.eye(3, dtype=int)[Y].tolist(),
    "one-hot frame": pd.DataFrame(np.eye(3, dtype=bool)[Y]),
}


@pytest.mark.parametrize("form", SCORES)
def test_scores(client, form):
    found = client.score(SCORES[form], Y, reduction="none")
    oracle.assert_matches(found, oracle.score(X, Y), narrow=True)


@pytest.mark.parametrize("form", LABELS)
def test_labels(client, form):
    oracle.assert_matches(client.score(X, LABELS[form], reduction="none"), oracle.score(X, Y))


def test_options_may_be_numpy_and_torch_scalars(client):
    found = client.score(
        X, Y, ignore_index=np.int64(1), label_smoothing=torch.tensor(0.25), shift=np.True_
    )
    expected = oracle.score(X, Y, ignore_index=1, label_smoothing=0.25, shift=True)
    oracle.assert_matches(found, expected)


@pytest.mark.parametrize(
    ("logits", "cause"),
    [
        ([T[:1], T[1:]], "join them with torch.cat"),
        (T.to("meta"), "real numbers"),
        (T.to(torch.complex64), "real numbers"),
        (pd.DataFrame(X).assign(id=list("abcd")), "row 0: 'a' is not a number"),
        (pd.DataFrame(X).astype("Float64").mask(X == 5), "row 2"),
        (iter(X), "must be an array or a list"),
    ],
)
def test_what_is_no_array_of_numbers(embedded, logits, cause):
    with pytest.raises(InvalidInput, match=cause):
        embedded.score(logits, Y)


def test_the_callers_arrays_are_never_written_to(client, name):
    arrays = {
        "matrix": np.array([[0.999, 0.5, -1], [0.5, 1, 0], [0, 0, 1]]),
        "logits": X.copy(),
        "labels": np.array([3, -100, 1, 2]),
        "soft": np.full((4, 3), 1 / 3),
        "sample_weights": np.ones(4),
        "weights": np.array([1.0, 0, 2]),
    }
    before = {key: array.copy() for key, array in arrays.items()}
    matrix, logits, labels, soft, sample_weights, weights = arrays.values()
    client.similarities.from_embeddings(name, matrix)
    client.similarities.from_matrix(name, matrix, lower_bound=0.2)
    options = {"sample_weights": sample_weights, "weights": weights, "classes": [1, 2, 3]}
    client.score(logits, labels, similarity=name, **options)
    client.score(logits, labels, shift=True, **options)
    client.score(logits, soft, label_smoothing=0.1, **options)
    client.log_softmax(logits)
    for key, array in arrays.items():
        np.testing.assert_array_equal(array, before[key], key)


def test_a_library_that_another_thread_is_still_importing(embedded, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", types.ModuleType("pandas"))
    assert embedded.score([[0, 3]], [1]).count == 1
