"""Every kernel against the oracle. With a GPU, that includes CUDA, for host and on-card scores.

This file needs no web framework, so that it runs on a bare GPU machine.
"""

import math

import numpy as np
import pytest
import torch

from lossd import Client, InvalidInput
from lossd_service.engine import scores as blocks
from lossd_service.engine.backend import choose_kernel
from lossd_service.engine.kernels.definition import TorchKernel
from lossd_service.operations import Operations, catalogue
from lossd_service.settings import Settings
from tests import oracle

KERNELS = ["fused", "torch", *(["cuda", "cuda-resident"] if torch.cuda.is_available() else [])]
DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
# Around one and two vectors of 16 lanes.
CLASS_COUNTS = [2, 3, 10, 15, 16, 17, 31, 32, 33, 100, 257]
INF = math.inf

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


class Engine:
    """An embedded client on one kernel, with arrays placed where that kernel's user has them."""

    def __init__(self, kind):
        self.device = "cuda:0" if kind.startswith("cuda") else "cpu"
        kernel = TorchKernel(torch.device("cpu")) if kind == "torch" else choose_kernel(self.device)
        self.client = Client(transport=Operations(Settings(), temporary=True, kernel=kernel))
        self._home = self.device if kind == "cuda-resident" else "cpu"

    def place(self, value):
        return value.to(self._home) if isinstance(value, torch.Tensor) else value

    def score(self, **arguments):
        return self.client.score(**{key: self.place(value) for key, value in arguments.items()})

    def check(self, *, sent=(), matrix=None, log_matrix=None, reduction="none", **arguments):
        """Holds a call to the oracle. `sent` is what lossd gets in place of the oracle's form."""
        expected = oracle.score(matrix=matrix, log_matrix=log_matrix, **arguments)
        found = self.score(**{**arguments, "reduction": reduction, **dict(sent)})
        [scores] = (arguments[kind] for kind in arguments.keys() & {"logits", "log_probs", "probs"})
        narrow = scores.dtype != torch.float64
        oracle.assert_matches(found, expected, narrow=narrow, reduction=reduction)
        assert found.device == self.device
        return found


@pytest.fixture(scope="module", params=KERNELS)
def engine(request):
    engine = Engine(request.param)
    with engine.client:
        yield engine


@pytest.fixture
def block_rows(monkeypatch):
    return lambda rows: monkeypatch.setattr(blocks, "_BLOCK_ROWS", rows)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_scores(rng, shape, kind, dtype):
    logits = torch.tensor(rng.normal(size=shape) * pick(rng, 0.1, 3, 30) + pick(rng, -5, 0, 1000))
    if rng.random() < 0.3:
        masked = torch.tensor(rng.random(shape) < 0.2) & (logits < logits.amax(-1, keepdim=True))
        logits[masked] = -INF
    if kind != "logits":
        logits = logits.softmax(-1) if kind == "probs" else logits.log_softmax(-1)
    return logits.to(dtype)


def random_case(rng):
    """Any mix of options but a similarity, with the classes last."""
    classes, kind = pick(rng, *CLASS_COUNTS), pick(rng, "logits", "logits", "log_probs", "probs")
    rows = pick(rng, (1,), (7,), (40,), (3, 5), (1, 9), (2, 3, 4))
    loss = pick(rng, "cross_entropy", "cross_entropy", "simloss", "simloss", "nll")
    form = "log_probs" if (kind, loss) == ("logits", "nll") else kind
    case = {kind: random_scores(rng, (*rows, classes), form, pick(rng, *DTYPES)), "loss": loss}
    case["labels"] = labels = torch.tensor(rng.integers(0, classes, rows))
    label_form = pick(rng, "index", "index", "padded", "ignored class", "one-hot", "soft")
    if label_form == "padded":
        labels[torch.tensor(rng.random(rows) < 0.3)] = -100
        case[kind][labels == -100] = math.nan
    elif label_form == "ignored class":
        case["ignore_index"] = int(labels.flatten()[0])
    elif label_form == "soft" and loss == "cross_entropy":
        case["labels"] = random_scores(rng, (*rows, classes), "probs", pick(rng, *DTYPES))
    elif label_form != "index":
        one_hot = torch.nn.functional.one_hot(labels, classes)
        case["labels"] = one_hot.to(pick(rng, torch.bool, torch.int64, *DTYPES))
    optional = {
        "weights": torch.tensor(rng.uniform(0, 3, classes) * (rng.random(classes) < 0.8)),
        "sample_weights": torch.tensor(rng.integers(0, 4, pick(rng, rows, rows[:1])) / 3),
        "label_smoothing": pick(rng, 0.1, 1.0) if loss == "cross_entropy" else 0.0,
        "epsilon": pick(rng, 1e-8, 0.01),
        "shift": label_form != "padded",  # there it would uncover the rows of NaN
    }
    case |= {option: value for option, value in optional.items() if rng.random() < 0.3}
    return kind, case


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_options(engine, block_rows, name, seed):
    for attempt in range(25):
        rng = np.random.default_rng([seed, attempt])
        block_rows(pick(rng, 1, 4, 13, 10_000, 10_000))
        kind, case = random_case(rng)
        scores, labels = case[kind], case["labels"]
        sent = {"class_axis": -1, "check_input": kind != "logits"}
        if scores.ndim > 2 and rng.random() < 0.5:
            sent |= {"class_axis": 1, kind: scores.movedim(-1, 1).contiguous()}
            if labels.shape == scores.shape:
                sent["labels"] = labels.movedim(-1, 1).contiguous()
        if case["loss"] == "simloss":
            shuffled = register(engine, rng, name, pick(rng, *oracle.SIMILARITY_KINDS), scores)
            sent["classes"], case["log_matrix"] = shuffled
            sent["similarity"] = name
        engine.check(sent=sent, reduction=pick(rng, "none", "none", "mean", "sum"), **case)


def register(engine, rng, name, kind, scores, shuffle=None):
    """Stores a similarity, and gives names for the score columns with log S in their order."""
    names = [f"class {index}" for index in range(scores.shape[-1])]
    arguments, log_matrix = oracle.random_similarity(rng, kind, names)
    getattr(engine.client.similarities, kind)(name, **arguments)
    shuffle = rng.random() < 0.5 if shuffle is None else shuffle
    order = rng.permutation(len(names)) if shuffle else np.arange(len(names))
    return [names[index] for index in order], log_matrix[np.ix_(order, order)]


@pytest.mark.parametrize(
    ("kind", "classes"),
    [("ordinal", 2048), *((kind, 2049) for kind in oracle.SIMILARITY_KINDS)],
)
def test_similarities_on_both_sides_of_the_table_limit(engine, name, kind, classes):
    rng = np.random.default_rng([classes, len(kind)])
    logits = torch.tensor(rng.normal(size=(12, classes)) * 4, dtype=torch.float32)
    logits[:4, 7] = 1000  # the rest of these rows underflows
    labels = torch.tensor([0, classes - 1, -100, *rng.integers(0, classes, 8), -100])
    names, log_matrix = register(engine, rng, name, kind, logits, shuffle=True)
    sent = {"similarity": name, "classes": names}
    engine.check(logits=logits, labels=labels, log_matrix=log_matrix, sent=sent)


@pytest.mark.parametrize("rows", [4, 5, 6, 11])
def test_embeddings_too_many_for_a_table_are_read_in_bulk(engine, name, monkeypatch, rows):
    monkeypatch.setattr(blocks, "_LARGE_BLOCK_BYTES", 5 * 2049 * 4)
    rng = np.random.default_rng(rows)
    logits = random_scores(rng, (rows, 2049), "logits", torch.float32)
    labels = torch.tensor([-100, *rng.integers(0, 2049, rows - 1)])
    names, log_matrix = register(engine, rng, name, "from_embeddings", logits)
    sent = {"similarity": name, "classes": names}
    engine.check(logits=logits, labels=labels, log_matrix=log_matrix, sent=sent)


@every_dtype
def test_every_column_of_every_width_is_read(engine, dtype):
    for classes in range(2, 50):
        logits = (torch.eye(classes) * 9 - 2).to(dtype)
        engine.check(logits=logits, labels=torch.arange(classes).roll(1))


STRIDES = {
    "rows": lambda x: x,
    "columns": lambda x: x.T.contiguous().T,
    "padded rows": lambda x: torch.cat([x, x * math.nan], 1)[:, : x.shape[1]],
    "padded columns": lambda x: torch.cat([x.T, x.T * math.nan], 1).T[: len(x)],
    "every other": lambda x: torch.stack([x, x * math.nan], 2)[:, :, 0],
}


@every_dtype
@pytest.mark.parametrize("strides", STRIDES)
def test_any_strides_around_a_vector_of_rows(engine, dtype, strides):
    rng = np.random.default_rng(len(strides))
    for classes in (2, 8, 9, 21, 1025):
        for rows in (1, 15, 16, 17, 35):
            kind = pick(rng, "logits", "log_probs", "probs")
            scores = STRIDES[strides](random_scores(rng, (rows, classes), kind, dtype))
            labels = torch.tensor(rng.integers(0, classes, rows))
            labels[1::7], scores[1::7] = -100, math.nan
            options = {"labels": labels, "label_smoothing": pick(rng, 0.0, 0.0, 0.1)}
            engine.check(**{kind: scores}, **options, sent={"check_input": kind != "logits"})


@every_dtype
@pytest.mark.parametrize("kind", ["logits", "probs"])
@pytest.mark.parametrize("method", ["ordinal", "from_groups", "from_tree"])
def test_similarities_that_are_read_without_a_table(engine, name, monkeypatch, dtype, kind, method):
    monkeypatch.setattr(catalogue, "_TABULATED_CLASSES", 0)
    for classes in (2, 17, 90):
        rng = np.random.default_rng([classes, len(kind), dtype.itemsize])
        scores = random_scores(rng, (classes + 1, classes), kind, dtype)
        labels = torch.tensor([*range(classes), -100])
        engine.client._transport.catalogue.unload()
        names, log_matrix = register(engine, rng, name, method, scores)
        sent = {"similarity": name, "classes": names, "check_input": kind != "logits"}
        engine.check(**{kind: scores}, labels=labels, log_matrix=log_matrix, sent=sent)


@pytest.mark.parametrize("rows", [63, 64, 65, 128, 129])
def test_blocks_that_end_by_size(engine, monkeypatch, rows):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 64 * 10 * 4)
    monkeypatch.setattr(blocks, "_DEVICE_BLOCK_ELEMENTS", 64 * 10)
    rng = np.random.default_rng(rows)
    logits = torch.tensor(rng.normal(size=(10, rows)), dtype=torch.float32).T
    labels, weights = torch.tensor(rng.integers(0, 10, rows)), torch.tensor(rng.random(rows))
    engine.check(logits=logits, labels=labels, sample_weights=weights, shift=True)


@every_dtype
@pytest.mark.parametrize("kind", ["logits", "log_probs", "probs"])
def test_binary(engine, dtype, kind):
    rng = np.random.default_rng(5)
    logits = torch.tensor([*rng.normal(size=60) * 5, -60, 60, -INF, 0])
    given = {"logits": logits, "probs": logits.sigmoid(), "log_probs": logits.sigmoid().log()}
    positive = given[kind].to(dtype)
    x = positive.double()
    other = {"logits": torch.zeros(64), "probs": 1 - x, "log_probs": (-x.expm1()).log()}[kind]
    labels, weights = torch.tensor(rng.integers(0, 2, 64)), [0.5, 2.0]
    expected = oracle.score(labels=labels, weights=weights, **{kind: torch.stack([other, x], 1)})
    for scores in (positive, positive[:, None]):
        found = engine.score(labels=labels, weights=weights, reduction="none", **{kind: scores})
        oracle.assert_matches(found, expected, narrow=dtype != torch.float64)


@every_dtype
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_logits_at_the_ends_of_their_dtype(engine, dtype, smoothing):
    top, tiny = min(torch.finfo(dtype).max, 1e300), torch.finfo(dtype).tiny
    rows = [[top, -top, 0], [top, top, top], [-top, -top, -top], [tiny, -tiny, 0], [3e4, 29984, 1]]
    logits = torch.tensor(rows, dtype=dtype).repeat_interleave(3, 0)
    engine.check(logits=logits, labels=torch.arange(15) % 3, label_smoothing=smoothing)


@every_dtype
@pytest.mark.parametrize("gap", [20, 54, 56, 86, 88, 104, 700, 746, 1000, 60_000])
def test_simloss_with_the_identity_is_cross_entropy_at_any_gap(engine, name, dtype, gap):
    engine.client.similarities.from_matrix(name, np.eye(3))
    logits = torch.tensor([[0, gap, -5], [-gap, 0, -gap]], dtype=dtype)
    engine.check(logits=logits, labels=torch.tensor([0, 2]), sent={"similarity": name})


@every_dtype
@pytest.mark.parametrize("classes", [400, 2100])
def test_simloss_where_the_powers_of_r_underflow(engine, name, dtype, classes):
    engine.client.similarities.ordinal(name, classes, 0.01)
    probs = torch.zeros(4, classes, dtype=dtype)
    probs[:, -1] = 1
    labels = torch.tensor([0, classes - 160, classes - 20, classes - 1])
    for scores in ({"probs": probs}, {"logits": probs.log()}):
        found = engine.score(labels=labels, similarity=name, reduction="none", **scores)
        expected = (classes - 1 - labels.numpy()) * -math.log(0.01)
        np.testing.assert_allclose(found.losses, expected, rtol=1e-10)


@every_dtype
def test_the_smallest_probabilities(engine, name, dtype):
    smallest = torch.finfo(dtype).tiny * torch.finfo(dtype).eps  # subnormal
    case = {"probs": torch.tensor([[smallest, 1]], dtype=dtype), "labels": torch.tensor([0])}
    assert engine.check(**case).loss == pytest.approx(-math.log(smallest))
    engine.client.similarities.ordinal(name, 2, 0)
    engine.check(**case, sent={"similarity": name})


@every_dtype
@pytest.mark.parametrize(
    ("options", "infinite_rows"),
    [
        ({"labels": [0, 1]}, 1),
        ({"labels": [0, 1], "weights": [0, 1, 1]}, 0),
        ({"labels": [0, 1], "sample_weights": [0, 1]}, 0),
        ({"labels": [0, 1], "epsilon": 1e-8}, 0),
        ({"labels": [1, 1], "label_smoothing": 0.1}, 1),
        ({"labels": [1, 1], "label_smoothing": 0.1, "weights": [0, 1, 1]}, 0),
        ({"labels": [0, 1], "label_smoothing": 1.0, "weights": [0, 1, 1]}, 0),
        ({"labels": [[0, 0.5, 0.5], [0.5, 0.5, 0]]}, 0),
        ({"labels": [[0.5, 0.5, 0], [0.5, 0.5, 0]]}, 1),
        ({"labels": [[0.5, 0.5, 0], [0.5, 0.5, 0]], "weights": [0, 1, 1]}, 0),
    ],
)
def test_zero_times_infinity_is_zero(engine, dtype, options, infinite_rows):
    logits = torch.tensor([[-INF, 2, 1], [0, 1, 2]])
    for scores in ({"logits": logits.to(dtype)}, {"probs": logits.softmax(1).to(dtype)}):
        assert engine.check(**scores, **options).infinite_rows == infinite_rows


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_a_million_classes(engine, dtype):
    logits = torch.randn(3, 1_000_000, generator=torch.Generator().manual_seed(0)).to(dtype)
    logits[1] = 0.1
    logits[2, 1:] = -16  # each is lost if added to the first in float32
    labels = torch.tensor([999_999, 0, 0])
    engine.check(logits=logits, labels=labels)
    engine.check(logits=logits, labels=labels, label_smoothing=0.1)


@every_dtype
def test_a_mean_over_many_rows_does_not_drift(engine, dtype):
    logits = torch.tensor([[0.1, 0.7, -3]], dtype=dtype)
    found = engine.score(logits=logits.expand(300_000, 3), labels=torch.zeros(300_000).byte())
    assert found.count == 300_000
    assert found.loss == pytest.approx(engine.check(logits=logits, labels=[0]).loss, rel=1e-12)


@every_dtype
@pytest.mark.parametrize("kind", ["logits", "log_probs", "probs"])
@pytest.mark.parametrize(("value", "shown"), [(math.nan, "NaN"), (INF, "inf")])
def test_a_broken_score_is_found_in_any_column(engine, block_rows, dtype, kind, value, shown):
    block_rows(4)
    for column in (0, 15, 16, 34):
        scores = random_scores(np.random.default_rng(column), (11, 35), kind, dtype)
        scores[[6, 9], column] = value
        with pytest.raises(InvalidInput, match=f"{kind}, row 6: .* column {column} is {shown}"):
            engine.score(labels=torch.ones(11).long(), **{kind: scores})


@every_dtype
@pytest.mark.parametrize("value", [math.nan, INF, -INF])
def test_a_broken_row_is_found_in_any_lane(engine, dtype, value):
    for row in (0, 15, 16, 34):
        logits = torch.zeros(35, 3, dtype=dtype)
        logits[row, slice(None) if value == -INF else row % 3] = value
        with pytest.raises(InvalidInput, match=f"logits, row {row}: "):
            engine.score(logits=logits, labels=torch.ones(35).long())


def test_a_label_out_of_range_never_reaches_the_device(engine):
    logits = torch.tensor([[1.0, 2.0], [3.0, -1.0]])
    for label in (2, -1, 2**40):
        with pytest.raises(InvalidInput, match=f"row 1: {label} is out of range"):
            engine.score(logits=logits, labels=torch.tensor([0, label]))
    engine.check(logits=logits, labels=torch.tensor([0, 1]))


@every_dtype
def test_unchecked_probabilities_are_divided_by_their_sum(engine, dtype):
    probs = torch.tensor([[2, 6, 0], [3, -1, 2]], dtype=dtype)
    found = engine.score(probs=probs, labels=[0, 2], check_input=False, reduction="none")
    np.testing.assert_allclose(found.losses, [math.log(4), math.log(2)], rtol=1e-10)


def test_a_negative_probability_outside_the_labels_group(engine, name):
    engine.client.similarities.from_groups(name, np.arange(2050) // 2, similarity=0.5)
    probs = torch.zeros(1, 2050)
    probs[0, :4] = torch.tensor([1, 2, -1, 6])
    found = engine.score(probs=probs, labels=[0], similarity=name, check_input=False)
    assert found.loss == pytest.approx(math.log(4), rel=1e-10)


@pytest.mark.parametrize("rows", [1, 4, 5])
def test_rows_and_classes_in_reverse(engine, block_rows, rows):
    block_rows(4)
    logits, labels = np.random.default_rng(rows).normal(size=(rows, 20)), np.arange(rows)
    for view in (logits[::-1], logits[:, ::-1], logits[::-1, ::-1]):
        engine.check(logits=torch.tensor(view.copy()), labels=labels, sent={"logits": view})


@every_dtype
@pytest.mark.parametrize("classes", [2, 16, 33])
def test_log_softmax(engine, block_rows, dtype, classes):
    block_rows(4)
    for seed, axis in enumerate([-1, 0, 1]):
        logits = random_scores(np.random.default_rng(seed), (3, 5, classes), "logits", dtype)
        logits = logits.movedim(-1, axis).contiguous()
        found = engine.client.log_softmax(engine.place(logits), class_axis=axis)
        wide = dtype == torch.float64
        assert found.dtype == (np.float64 if wide else np.float32)
        bounds = {"rtol": 0, "atol": 1e-10} if wide else {"rtol": 1e-6, "atol": 1e-5}
        np.testing.assert_allclose(found, logits.double().log_softmax(axis), **bounds)


@every_dtype
def test_the_callers_tensors_are_never_written_to(engine, name, dtype):
    engine.client.similarities.ordinal(name, 3, 0.5)
    given = {
        "probs": torch.tensor([[0.5, 0.25, 0.25], [0, 0, 1], [0.5, 0.5, 0]], dtype=dtype),
        "sample_weights": torch.tensor([1, 2, 3], dtype=dtype),
        "weights": torch.tensor([1, 0, 3], dtype=dtype),
        "labels": torch.tensor([0, -100, 2]),
    }
    given = {key: engine.place(value) for key, value in given.items()}
    before = {key: value.clone() for key, value in given.items()}
    for options in ({}, {"similarity": name}, {"label_smoothing": 0.1}, {"shift": True}):
        engine.score(**given, **options)
    engine.score(logits=given["probs"], labels=given["probs"], check_input=False)
    engine.client.log_softmax(given["probs"], check_input=False)
    assert all(torch.equal(given[key], before[key]) for key in given)
