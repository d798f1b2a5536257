"""Several similarities in one call: each result is the oracle's for its own matrix."""

import math
import tracemalloc

import numpy as np
import pytest
import torch

import lossd_service
from lossd import InvalidInput, NotFound, TooLarge
from lossd.calls import make_call
from lossd.models.evaluation import EvaluateOptions
from lossd_service.engine import scores as blocks
from lossd_service.engine import stacks
from lossd_service.operations.evaluation import Evaluation
from tests import oracle
from tests.engine.test_parity import block_rows, engine, every_dtype  # noqa: F401

LOGITS, LABELS = [[2.0, 0.5, -1.0], [0.1, 0.2, 3.0], [1.0, 1.5, 0.0]], [0, 1, 2]


def assert_each_matches(found, log_matrices, *, narrow=False, reduction="mean", **arguments):
    tolerance = 1e-6 if narrow else 1e-10
    for swept, log_matrix in zip(found.simlosses, log_matrices, strict=True):
        expected = oracle.score(log_matrix=log_matrix, **arguments)
        loss = expected.sum if reduction == "sum" else expected.mean
        wanted = pytest.approx([loss, expected.finite_mean], rel=tolerance, abs=tolerance)
        assert [swept.loss, swept.finite_loss] == wanted
        assert swept.infinite_rows == np.isinf(expected.losses).sum()


@every_dtype
@pytest.mark.parametrize("classes", [2, 16, 37, 130])
@pytest.mark.parametrize("method", ["score", "evaluate"])
def test_a_list_of_every_kind(engine, block_rows, name, dtype, classes, method):  # noqa: F811
    rng, names = np.random.default_rng(classes), [f"c{c}" for c in range(classes)]
    order = rng.permutation(classes) if classes == 37 else np.arange(classes)
    references, log_matrices = [f"{name}-{kind}" for kind in oracle.SIMILARITY_KINDS], []
    for reference, kind in zip(references, oracle.SIMILARITY_KINDS, strict=True):
        definition, log_matrix = oracle.random_similarity(rng, kind, names)
        getattr(engine.client.similarities, kind)(reference, **definition)
        log_matrices.append(log_matrix[np.ix_(order, order)])
    logits = torch.tensor(rng.normal(size=(50, classes)) * rng.choice([1, 5, 300], (50, 1)))
    scores = {"probs": logits.softmax(1)} if classes == 16 else {"logits": logits}
    arguments = {
        **{kind: values.to(dtype) for kind, values in scores.items()},
        "labels": np.where(rng.random(50) < 0.2, -100, rng.integers(classes, size=50)),
        "weights": rng.random(classes),
        "sample_weights": rng.random(50),
        "epsilon": 1e-8 if classes == 2 else 0,
    }
    block_rows(16)
    found = getattr(engine.client, method)(
        **arguments, similarities=references, classes=[names[c] for c in order]
    )
    narrow = dtype != torch.float64
    assert_each_matches(found, log_matrices, narrow=narrow, **arguments)
    assert [swept.similarity for swept in found.simlosses] == [f"{r}@1" for r in references]
    oracle.assert_matches(found, oracle.score(**arguments), narrow=narrow)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("tabulated", [True, False])
def test_underflow_changes_nothing(engine, monkeypatch, name, dtype, tabulated):  # noqa: F811
    if not tabulated:
        monkeypatch.setattr(stacks, "_MOST_VALUES", 0)
    values, classes = [0, 1e-30, 0.01, 0.5, 1], 400
    engine.client.similarities.ordinal(name, classes, 0.3)
    logits = torch.full((6, classes), -1000.0, dtype=dtype)
    logits[:, -1], logits[1, :-1], logits[2, :-1], logits[5] = 0, -math.inf, -70, math.nan
    labels = [0, 0, 375, 398, 399, -100]
    found = engine.score(logits=logits, labels=labels, similarity=name, sweep_r=values)
    matrices = [oracle.log_ordinal(classes, r) for r in values]
    narrow = dtype != torch.float64
    assert_each_matches(found, matrices, narrow=narrow, logits=logits, labels=labels)
    assert (found.simlosses[0].loss, found.simlosses[0].infinite_rows) == (math.inf, 1)


@pytest.mark.parametrize("kind", ["from_matrix", "from_embeddings", "from_tree"])
def test_a_swept_lower_bound_replaces_the_entrys_own(client, name, kind):
    rng, names, bounds = np.random.default_rng(1), list("abcdefg"), [0, 0.2, 0.9]
    definition = oracle.random_similarity(rng, kind, names)[0] | {"lower_bound": 0.5}
    getattr(client.similarities, kind)(name, **definition)
    if kind != "from_tree":
        del definition["classes"]
    matrices = [getattr(oracle, kind)(**definition | {"lower_bound": b}) for b in bounds]
    arguments = {"logits": rng.normal(size=(20, 7)), "labels": rng.integers(7, size=20)}
    arguments["reduction"] = "sum"
    found = client.score(
        **arguments, similarity=name, sweep_lower_bound=bounds, classes=names[::-1]
    )
    reversed_logs = [oracle.exact(matrix[::-1, ::-1]).log() for matrix in matrices]
    assert_each_matches(found, reversed_logs, **arguments)
    named = [(s.similarity, s.r, s.lower_bound) for s in found.simlosses]
    assert named == [(f"{name}@1", None, bound) for bound in bounds]


@pytest.mark.parametrize(
    ("dtype", "classes"), [(torch.float64, 45), (torch.bfloat16, 45), (torch.float32, 2100)]
)
def test_a_list_and_lower_bounds_just_below_a_similarity(engine, name, dtype, classes):  # noqa: F811
    """A class that barely clears the bound holds nearly all of the mass."""
    vectors = np.random.default_rng(0).random((classes, 4))
    engine.client.similarities.from_embeddings(name, vectors, lower_bound=0.3)
    bounds = [0, 0.8, oracle.from_embeddings(vectors[:2])[0, 1] - 1e-4]
    logits, labels = torch.linspace(-60, -40, classes).repeat(4, 1).to(dtype), [9, 0, -100, 0]
    logits[:, 1] = 0
    options = {"similarity": name, "similarities": [name], "sweep_lower_bound": bounds}
    found = engine.score(logits=logits, labels=labels, **options)
    logs = (oracle.exact(oracle.from_embeddings(vectors, b)).log() for b in [0.3, *bounds])
    assert_each_matches(found, logs, narrow=dtype != torch.float64, logits=logits, labels=labels)


def test_a_report_has_them_for_each_slice_and_prints_them(client, name):
    client.similarities.ordinal(name, 3, 0.5)
    options = {"similarity": name, "similarities": name, "sweep_r": np.array([0, 0.9])}
    report = client.evaluate(LOGITS, LABELS, **options, slices={"s": list("aba")}, reduction="none")
    matrices = [oracle.log_ordinal(3, r) for r in (0.5, 0, 0.9)]
    assert_each_matches(report, matrices, logits=LOGITS, labels=LABELS)
    assert_each_matches(report.slices["a"], matrices, logits=LOGITS[::2], labels=LABELS[::2])
    assert f"{name}@1  r=0.9  {report.simlosses[2].loss:.4f}" in str(report)


def test_one_hot_labels_binary_scores_and_no_rows(embedded, name):
    embedded.similarities.ordinal(name, 2, 0.5)
    for method in (embedded.score, embedded.evaluate):
        call = {"similarities": [name], "weights": [1, 3]}
        expected = oracle.score(
            [[0, 2], [0, -1]], [0, 1], matrix=oracle.ordinal(2, 0.5), weights=[1, 3]
        )
        for given in (([2, -1], [0, 1]), ([[0, 2], [0, -1]], np.eye(2))):
            assert method(*given, **call).simlosses[0].loss == pytest.approx(expected.mean)
        for nothing in ((np.zeros((0, 2)), []), ([[0, 2]], [-100])):
            assert [swept.loss for swept in method(*nothing, **call).simlosses] == [None]


def test_a_new_version_reaches_the_next_job_but_not_one_under_way(embedded, name):
    evaluation = Evaluation(embedded._transport.context())
    arguments = {"logits": LOGITS, "labels": LABELS}
    for r in (0.2, 0.7):
        embedded.similarities.ordinal(name, 3, r)
        evaluation.add(make_call(EvaluateOptions, {**arguments, "similarities": [name]}))
        found = embedded.score(**arguments, similarities=[name])
        assert_each_matches(found, [oracle.log_ordinal(3, r)], **arguments)
    assert_each_matches(evaluation.report(), [oracle.log_ordinal(3, 0.2)], **arguments)


def test_a_file_with_an_unstored_ordinal(client, tmp_path):
    np.savez(path := tmp_path / "p.npz", logits=LOGITS, labels=LABELS)
    report = client.evaluate_file(path, ordinal=0.5, sweep_r=[0.1])
    assert_each_matches(report, [oracle.log_ordinal(3, 0.1)], logits=LOGITS, labels=LABELS)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sweep_r": [0.5]}, InvalidInput, "none is named"),
        ({"similarity": "three", "sweep_lower_bound": [0.5]}, InvalidInput, "is of kind ordinal"),
        ({"similarity": "three", "sweep_r": [0.5, 2]}, InvalidInput, r"sweep_r\[1\]"),
        ({"similarities": ["three", "four"]}, InvalidInput, "four@1 has 4 classes"),
        ({"similarities": ["three", "absent"]}, NotFound, "absent"),
        ({"similarities": ["three"] * 33}, InvalidInput, "at most 32"),
        ({"similarities": ["three"] * 20, "sweep_r": [0] * 13}, InvalidInput, "at most 32"),
        ({"similarities": ["three"], "label_smoothing": 0.1}, InvalidInput, "not for simloss"),
        ({"similarities": ["three"], "labels": [[0.5, 0.5, 0]] * 3}, InvalidInput, "not one-hot"),
        ({"similarities": ["big", "bigger"]}, TooLarge, "bytes of similarities"),
    ],
)
def test_refusals(options, error, message):
    with lossd_service.embedded(device="cpu", max_entry_bytes=100_000) as client:
        for name, classes in {"three": 3, "four": 4, "big": 90, "bigger": 91}.items():
            client.similarities.ordinal(name, classes, 0.5)
        with pytest.raises(error, match=message):
            client.score(**{"logits": LOGITS, "labels": LABELS, **options})


@pytest.mark.parametrize("option", [{"similarities": ["a"]}, {"sweep_r": 0}, {"temperature": True}])
def test_a_run_refuses_what_needs_the_scores(embedded, name, option):
    with pytest.raises(InvalidInput, match="a run keeps no scores"):
        embedded.runs.create(name, **option)


@pytest.mark.parametrize("rows", [4, 5, 31])
def test_a_table_that_outgrows_the_cache_is_read_in_large_blocks(engine, monkeypatch, name, rows):  # noqa: F811
    monkeypatch.setattr(stacks, "_CACHED_VALUES", 0)
    monkeypatch.setattr(blocks, "_LARGE_BLOCK_BYTES", 4 * 17 * 4)
    rng, names = np.random.default_rng(rows), [f"c{c}" for c in range(17)]
    definition, log_matrix = oracle.random_similarity(rng, "from_matrix", names)
    engine.client.similarities.from_matrix(name, **definition)
    logits = torch.tensor(rng.normal(size=(rows, 17)), dtype=torch.float32)
    arguments = {"logits": logits, "labels": rng.integers(17, size=rows)}
    found = engine.client.score(**arguments, similarities=[name, name])
    assert_each_matches(found, [log_matrix] * 2, narrow=True, **arguments)


def test_a_report_that_copies_its_blocks_keeps_them_small(monkeypatch):
    monkeypatch.setattr(stacks, "_CACHED_VALUES", 0)
    logits = np.random.default_rng(0).standard_normal((4000, 800), np.float32)
    with lossd_service.embedded(device="cpu", threads=1) as client:
        client.similarities.ordinal("near", 800, 0.5)

        def peak(**options):
            client.evaluate(logits[:2], [0, 1], **options)
            tracemalloc.start()
            try:
                client.evaluate(logits, np.arange(4000) % 800, **options)
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

        assert peak(similarities=["near"], temperature=True) < 1.3 * peak(temperature=True)
