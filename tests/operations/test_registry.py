"""Names and versions."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

import lossd_service
from lossd import InvalidInput, NotFound
from lossd.api.registry import WEIGHTS
from lossd.calls import Call
from lossd.models.registry import PageOptions
from tests import oracle

X, Y = [[1.5, -0.5, 0.25], [-2.0, 0.75, 3.0]], [1, 0]


def simloss(r):
    return pytest.approx(oracle.score(X, Y, matrix=oracle.ordinal(3, r)).mean, rel=1e-10)


def test_an_entry_shows_its_definition(client, name):
    before = datetime.now(UTC)
    entry = client.similarities.from_matrix(name, np.eye(2), lower_bound=0.2, classes=["b", "a"])
    assert (entry.ref, entry.kind, entry.classes) == (f"{name}@1", "matrix", ["b", "a"])
    assert entry.definition == {"kind": "matrix", "lower_bound": 0.2, "matrix": {"shape": [2, 2]}}
    assert len(bytes.fromhex(entry.content_hash)) == 32
    assert before <= entry.created_at <= datetime.now(UTC)


def test_the_very_next_request_sees_a_new_version(client, name):
    for version, r in enumerate([0.1, 0.2, 0.1], 1):
        client.similarities.ordinal(name, 3, r)
        score = client.score(X, Y, similarity=name)
        assert (score.similarity, score.loss) == (f"{name}@{version}", simloss(r))
    assert client.score(X, Y, similarity=f"{name}@2").loss == simloss(0.2)
    assert client.similarities.get(f"{name}@2").versions == [1, 2, 3]


def test_the_same_content_makes_no_new_version(client, name):
    matrix = np.array([[1, 0.5], [0.25, 1]])
    entry = client.similarities.from_matrix(name, matrix)
    for same in (matrix.tolist(), matrix.astype("f2"), np.asfortranarray(matrix, ">f4")):
        assert client.similarities.from_matrix(name, same, lower_bound=0) == entry
    hashes = {
        client.similarities.from_matrix(name, **other).content_hash
        for other in (
            {"matrix": matrix},
            {"matrix": matrix.T},
            {"matrix": matrix - 1e-12},
            {"matrix": matrix, "lower_bound": 0.1},
            {"matrix": matrix, "classes": ["a", "b"]},
            {"matrix": matrix, "classes": ["b", "a"]},
        )
    }
    assert len(hashes) == client.similarities.get(name).version == 6


def test_deleting_never_frees_a_version_number(client, name):
    similarities = client.similarities
    for r in (0.1, 0.2):
        similarities.ordinal(name, 3, r)
        client.score(X, Y, similarity=name)
    similarities.delete(f"{name}@2")
    assert client.score(X, Y, similarity=name).loss == simloss(0.1)
    with pytest.raises(NotFound, match=f"The latest version is {name}@1"):
        client.score(X, Y, similarity=f"{name}@2")
    assert similarities.ordinal(name, 3, 0.3).versions == [1, 3]
    similarities.delete(name)
    for use in (similarities.get, similarities.matrix, similarities.delete):
        with pytest.raises(NotFound, match="Store it first"):
            use(name)
    assert similarities.ordinal(name, 3, 0.4).versions == [4]
    assert client.score(X, Y, similarity=name).loss == simloss(0.4)


def test_names_are_apart_by_collection_and_by_case(client, name):
    client.similarities.ordinal(name, 3, 0.5)
    assert client.similarities.ordinal(name.upper(), 3, 0.5).version == 1
    assert client.weights.put(name, [1, 2, 3]).version == 1
    client.weights.delete(name)
    assert client.score(X, Y, similarity=name.upper()).similarity == f"{name.upper()}@1"
    assert client.score(X, Y, similarity=name).similarity == f"{name}@1"


@pytest.mark.parametrize("bad", ["", "a b", "a/b", "..", "a@0", "a@", "é", "a\n", "x" * 129, 7])
def test_invalid_names(client, bad):
    with pytest.raises(InvalidInput, match="letters, digits"):
        client.weights.put(bad, [1])
    with pytest.raises(InvalidInput, match="letters, digits"):
        client.weights.get(bad)


def test_a_version_cannot_be_chosen(client, name):
    with pytest.raises(InvalidInput, match="not a valid name"):
        client.weights.put(f"{name}@1", [1])


def test_listing_in_pages():
    names = [f"w{number:03}" for number in range(101)]
    with lossd_service.embedded(device="cpu") as client:
        for name in reversed(names):
            client.weights.put(name, [1])
        client.weights.put("w099", [2])
        listed = [entry.ref for entry in client.weights.list()]
        last = client._transport.call(WEIGHTS.list, Call(PageOptions(after="w098", limit=2)))
        assert client.similarities.list() == []
    assert listed == [f"{name}@{2 if name == 'w099' else 1}" for name in names]
    assert ([entry.name for entry in last.items], last.next) == (["w099", "w100"], None)


def test_concurrent_writers_and_readers(client, name):
    def store_and_score(step):
        entry = client.similarities.ordinal(name, 3, step / 40)
        return entry.version, step / 40, client.score(X, Y, similarity=name)

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(store_and_score, range(40)))
        same = pool.map(lambda _: client.weights.put(name, [1, 2]).version, range(16))
        assert set(same) == {1}
    r_of = {version: r for version, r, _ in results}
    assert sorted(r_of) == list(range(1, 41))
    for version, _, score in results:
        used = int(score.similarity.partition("@")[2])
        assert used >= version
        assert score.loss == simloss(r_of[used])


def test_a_matrix_that_was_handed_out_is_the_callers_own(client, name):
    client.similarities.ordinal(name, 3, 0.5)
    client.similarities.matrix(name).fill(0)
    assert client.score(X, Y, similarity=name).loss == simloss(0.5)


def test_an_entry_of_many_chunks(client, name):
    vectors = np.random.default_rng(0).normal(size=(3, 400_000))  # 9.6 MB
    names = [letter * 2_000_000 for letter in "abc"]
    entry = client.similarities.from_embeddings(name, vectors, classes=names)
    assert client.similarities.get(name) == entry
    np.testing.assert_allclose(client.similarities.matrix(name), oracle.from_embeddings(vectors))


def test_an_entry_gives_back_the_array_that_it_was_made_from(client, name):
    vectors = np.random.default_rng(0).normal(size=(5, 3))
    client.similarities.from_embeddings(name, vectors)
    np.testing.assert_array_equal(client.similarities.array(name), vectors)
    client.similarities.ordinal(name, classes=5, r=0.5)
    with pytest.raises(InvalidInput, match="of kind ordinal"):
        client.similarities.array(name)
