"""Tiles of similarities, and the flat series."""

from datetime import datetime

import numpy as np
import pytest

import lossd


@pytest.mark.parametrize("size", [9, 150])
@pytest.mark.parametrize("kind", ["ordinal", "groups", "embeddings", "tree"])
def test_tiles_are_parts_of_the_matrix_and_cover_its_classes(client, name, kind, size):
    store, groups = client.similarities, np.arange(size) % 3
    edges = [("all", f"g{g}") for g in range(3)] + [(f"g{g}", str(c)) for c, g in enumerate(groups)]
    {
        "ordinal": lambda: store.ordinal(name, size, 0.5),
        "groups": lambda: store.from_groups(name, groups),
        "embeddings": lambda: store.from_embeddings(name, np.eye(3)[groups] + 0.1),
        "tree": lambda: store.from_tree(name, edges, classes=list(map(str, range(size)))),
    }[kind]()
    matrix, seen = store.matrix(name), []
    for start in range(0, size, 128):
        tile = store.tile(name, start=start)
        seen += (columns := list(map(int, tile.classes)))
        np.testing.assert_allclose(tile.matrix, matrix[np.ix_(columns, columns)], atol=1e-12)
        assert kind == "ordinal" or np.count_nonzero(np.diff(groups[columns])) <= 2
        assert tile.groups == [groups[c] if kind == "groups" else None for c in columns]
    assert sorted(seen) == list(range(size))


def test_a_report_orders_its_own_columns_by_the_similarity(client, name):
    client.similarities.from_groups(name, ["x", "y", "x", "y"], classes=list("abcd"))
    report = client.evaluate(np.eye(4) * 3, range(4), similarity=name, classes=list("dcba"))
    assert list(report.class_order) == [("c", "x"), ("a", "x"), ("d", "y"), ("b", "y")]


def test_the_series_is_flat_and_filtered(client, name):
    runs = [client.runs.create(f"{name}-{n}", tags={"job": name, "n": n}, step=n) for n in range(3)]
    runs[0].add(probs=[[0.8, 0.2], [0.4, 0.6]], labels=[0, 1])
    runs[1].add(probs=[[1, 0], [0.9, 0.1]], labels=[1, 1])
    points = client.runs.series(["loss", "mcc"], tags={"job": name}, by="n").points
    assert [(p.step, p.group, p.metric, p.value) for p in points] == [
        (0, "0", "loss", pytest.approx(-np.log(0.8 * 0.6) / 2)),
        (0, "0", "mcc", pytest.approx(1)),
        (1, "1", "loss", None),
        (1, "1", "mcc", None),
    ]
    assert points[0].high == runs[0].report().intervals["cross_entropy"].high
    assert points[2].note.startswith("Infinite")
    assert points[3].note.startswith("Undefined. Every label")
    middle = runs[1].created_at
    for bound, step in ({"since": middle}, 1), ({"until": middle}, 0):
        assert client.runs.series(
            "loss", tags={"job": name}, **bound
        ).to_pandas().step.tolist() == [step]


def test_the_series_takes_grafanas_times(http, server, name):
    with lossd.Client(server.url) as client:
        run = client.runs.create(name, tags={"job": name, "a": "b"})
        run.add([[2, 0]], [0])
    now = int(run.created_at.timestamp() * 1000)
    query = {"metrics": "accuracy,brier", "tags": f"job={name}", "since": now - 1, "until": now + 2}
    first, _ = http.get("/v1/series", params=query).json()["points"]
    assert datetime.fromisoformat(first["time"]) == run.created_at
    assert (first["tags"], first["metric"], first["value"]) == (f"a=b,job={name}", "accuracy", 1)
    assert http.get("/v1/series", params=query | {"since": now + 1}).json() == {"points": []}
