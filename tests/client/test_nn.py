"""`lossd.nn.SimLoss`, against torch's own cross-entropy, the oracle and the service."""

import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import CrossEntropyLoss

from lossd import InvalidInput
from lossd.nn import SimLoss
from tests import oracle

INF = math.inf
SHAPES = [(5,), (7, 5), (0, 5), (3, 5, 5), (2, 5, 3, 4)]
WEIGHT = torch.tensor([1, 0, 2.5, 0.5, 3]).double()
SPARSE = np.eye(5) + np.diag([0.5, 0, 1, 0.1], 1)  # with zeros, and not symmetric

every_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])


def batch(shape, dtype=torch.float64):
    random = torch.Generator().manual_seed(0)
    logits = (3 * torch.randn(shape, generator=random)).to(dtype).requires_grad_()
    return logits, torch.randint(5, shape[:1] + shape[2:] if shape[1:] else (), generator=random)


def with_gradient(criterion, logits, labels):
    loss = criterion(logits, labels)
    return loss, *torch.autograd.grad(loss.sum(), logits)


@every_reduction
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("options", [{}, {"weight": WEIGHT + 1}, {"ignore_index": 2}], ids=list)
def test_the_identity_gives_torchs_cross_entropy(shape, reduction, options):
    ours = SimLoss(torch.eye(5), reduction=reduction, **options)
    theirs = CrossEntropyLoss(reduction=reduction, **options)
    found, expected = (with_gradient(loss, *batch(shape)) for loss in (ours, theirs))
    torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12, equal_nan=True)


@every_reduction
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_a_batch_that_is_all_ignored_is_as_in_torch(reduction, weight):
    logits, labels = batch((4, 5))[0], torch.full((4,), -100)
    found = with_gradient(SimLoss(SPARSE, weight, reduction=reduction), logits, labels)
    expected = with_gradient(CrossEntropyLoss(weight, reduction=reduction), logits, labels)
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("kind", oracle.SIMILARITY_KINDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-5)])
def test_training_agrees_with_the_oracle_and_with_evaluation(
    embedded, name, kind, dtype, tolerance
):
    arguments, log_matrix = oracle.random_similarity(np.random.default_rng(3), kind, list("abcde"))
    getattr(embedded.similarities, kind)(name, **arguments)
    logits, labels = batch((6, 5, 4), dtype)
    logits, labels[0] = logits + 1000, -100
    expected = oracle.score(logits.movedim(1, -1), labels, log_matrix=log_matrix, weights=WEIGHT)
    served = embedded.score(logits, labels, similarity=name, weights=WEIGHT)

    matrix = embedded.similarities.matrix(name)
    losses = SimLoss(matrix, WEIGHT, reduction="none")(logits, labels)
    np.testing.assert_allclose(losses.detach(), expected.losses, atol=tolerance, rtol=0)
    mean = SimLoss(matrix, WEIGHT)(logits, labels)
    assert mean.dtype == dtype
    assert [expected.mean, served.loss] == pytest.approx([mean.item()] * 2, abs=tolerance)


@every_reduction
def test_first_and_second_derivatives(reduction):
    logits, labels = batch((3, 5, 2))
    labels[0, 0] = -100
    criterion = SimLoss(SPARSE, WEIGHT, reduction=reduction)
    assert torch.autograd.gradcheck(criterion, (logits, labels))
    assert torch.autograd.gradgradcheck(criterion, (logits, labels))


def test_gradients_stay_finite_at_the_extremes():
    rows = [
        [-1000, -2000, 0, 0, -INF],  # the paper's formula underflows
        [-INF, 0, 0, -INF, -INF],  # only a similar class is possible
        [-INF, -INF, 0, 1, 2],  # not even that
    ]
    logits, labels = torch.tensor(rows, requires_grad=True), torch.zeros(3).long()
    losses, gradient = with_gradient(SimLoss(SPARSE, reduction="none"), logits, labels)
    assert losses.tolist() == pytest.approx([1000 + math.log(2), math.log(4), INF])
    expected = [[-1, 0, 0.5, 0.5, 0], [0, -0.5, 0.5, 0, 0], [0, 0, 0, 0, 0]]
    torch.testing.assert_close(gradient, torch.tensor(expected))


def test_rows_that_do_not_count_may_be_infinite_or_broken():
    logits = torch.tensor([[0, -INF, -INF, 0, 0], [math.nan] * 5, [0.0] * 5])
    loss = SimLoss(SPARSE, WEIGHT)(logits, torch.tensor([1, -100, 4]))
    assert loss.item() == pytest.approx(math.log(5))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_the_loss_is_float32(dtype):
    layer, (features, labels) = torch.nn.Linear(5, 5), batch((64, 5), torch.float32)
    with torch.autocast("cpu", dtype):
        logits = layer(features)
        loss = SimLoss(SPARSE)(logits, labels)
    loss.backward()
    assert (logits.dtype, loss.dtype) == (dtype, torch.float32)
    assert loss.item() == pytest.approx(oracle.score(logits, labels, matrix=SPARSE).mean, rel=1e-6)
    assert 0 < layer.weight.grad.abs().sum() < INF


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("one_hot", [False, True])
def test_compiles_to_one_graph(one_hot):
    """Tracing forward and backward is all that depends on us; generating C++ takes far longer."""
    criterion, (logits, labels) = SimLoss(SPARSE, WEIGHT), batch((8, 5))
    logits.data[0, labels[0] - 1] = -INF
    labels = torch.nn.functional.one_hot(labels, 5).float() if one_hot else labels
    compiled = torch.compile(criterion, fullgraph=True, backend="aot_eager")
    found, expected = (with_gradient(loss, logits, labels) for loss in (compiled, criterion))
    torch.testing.assert_close(found, expected)


def test_one_hot_rows_are_indices_and_soft_rows_are_refused():
    criterion, (logits, labels) = SimLoss(SPARSE, WEIGHT), batch((3, 5, 4))
    rows = torch.nn.functional.one_hot(labels, 5).movedim(-1, 1).double()
    assert criterion(logits, rows) == criterion(logits, labels)
    with pytest.raises(RuntimeError, match="not soft ones"):
        criterion(logits, rows * 0.5 + 0.1)


def test_the_matrix_and_weights_are_copied_buffers():
    matrix, (logits, labels) = torch.tensor(SPARSE), batch((9, 5))
    criterion, other = SimLoss(matrix, WEIGHT), SimLoss(np.eye(5), [1] * 5)
    loss = criterion(logits, labels)
    other.load_state_dict(criterion.state_dict())
    assert other(logits, labels) == loss
    assert (matrix == torch.tensor(SPARSE)).all()
    assert not list(criterion.parameters())
    moved = criterion.to("meta", torch.float32)(logits.to("meta"), labels.to("meta"))
    assert {buffer.device.type for buffer in (moved, *criterion.buffers())} == {"meta"}


def test_a_data_frames_rows_are_matched_to_its_columns():
    table = pd.DataFrame(SPARSE, index=list("abcde"), columns=list("abcde")).iloc[::-1]
    assert SimLoss(table).log_matrix.equal(SimLoss(SPARSE.tolist()).log_matrix)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"matrix": np.ones((2, 3))}, "must be square"),
        ({"matrix": [[1, -0.5], [0, 1]]}, r"row 0, column 1 is -0.5, .* \[0, 1\]"),
        ({"matrix": [[1, 0], [2, 1]]}, "row 1, column 0 is 2"),
        ({"matrix": [[1, math.nan], [0, 1]]}, "is nan"),
        ({"matrix": [[0, 1], [1, 0]]}, "diagonal must be 1"),
        ({"matrix": "age"}, "fetch a stored entry"),
        ({"matrix": np.eye(2), "weight": [1, 2, 3]}, "2 finite values"),
        ({"matrix": np.eye(2), "weight": [1, -1]}, "0 or more"),
        ({"matrix": np.eye(2), "reduction": "max"}, "mean, sum or none"),
    ],
)
def test_a_bad_definition(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        SimLoss(**arguments)


@pytest.mark.parametrize(
    ("shape", "labels", "error", "message"),
    [
        ((2, 7, 5), [[0] * 7] * 2, InvalidInput, "classes go on axis 1"),
        ((2, 5), [[0], [1]], InvalidInput, "without the class axis"),
        ((2, 5), [0.0, 1.5], InvalidInput, "must be integers"),
        ((2, 5), [0, 5], IndexError, "out of range"),
        ((2, 5), [0, -1], IndexError, "out of range"),
    ],
)
def test_a_bad_batch(shape, labels, error, message):
    with pytest.raises(error, match=message):
        SimLoss(SPARSE)(torch.zeros(shape), torch.tensor(labels))


def test_it_needs_nothing_of_the_service():
    script = "import sys, lossd.nn; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"lossd_service", "numba", "pandas"}.isdisjoint(loaded)
