"""Creating, listing and deleting runs."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from lossd import Conflict, InvalidInput, NotFound
from tests.predictions import predictions

OPTIONS = {"tags": {"model": "m", "lr": 0.1}, "step": 200, "weights": [1, 2, 3], "top_k": [2]}


def test_creating_a_run_again_is_harmless(client, name):
    run = client.runs.create(name, **OPTIONS)
    run.add(*predictions(5, 3))
    again = client.runs.create(name, **OPTIONS, loss="cross_entropy", bins=15)
    assert (again.tags, again.step, again.options.top_k) == ({"lr": "0.1", "model": "m"}, 200, [2])
    assert (again.created_at, again.info().count) == (run.created_at, 5)
    assert again.info().weight_values == [1, 2, 3]


@pytest.mark.parametrize(
    "change",
    [{"tags": {}}, {"step": 0}, {"weights": [1, 2, 4]}, {"keep_rows": False}, {"loss": "nll"}],
    ids=list,
)
def test_other_options_are_a_conflict(client, name, change):
    client.runs.create(name, **OPTIONS)
    with pytest.raises(Conflict, match=f"exists with {next(iter(change))}="):
        client.runs.create(name, **OPTIONS | change)


def test_a_run_keeps_the_versions_that_it_began_with(client, name):
    logits, labels = predictions(9, 3)
    entries = {"similarity": name, "weights": name}
    client.similarities.ordinal(name, 3, 0.5)
    client.weights.put(name, [1, 2, 3])
    expected = client.score(logits, labels, **entries)
    run = client.runs.create(name, **entries)
    client.similarities.ordinal(name, 3, 0.9)
    client.weights.put(name, [3, 2, 1])
    client.runs.create(name, **entries).add(logits, labels)
    assert run.report().loss == pytest.approx(expected.loss)
    assert run.similarity == run.weights == run.report().similarity == f"{name}@1"
    with pytest.raises(Conflict, match="similarity="):
        client.runs.create(name, similarity=f"{name}@2", weights=name)

    for field, registry in (("similarity", client.similarities), ("weights", client.weights)):
        for reference in (name, f"{name}@1"):
            assert [each.name for each in client.runs.list(**{field: reference})] == [name]
            with pytest.raises(Conflict, match=f"while runs use it: '{name}'"):
                registry.delete(reference)
        assert client.runs.list(**{field: f"{name}@2"}) == []
        registry.delete(f"{name}@2")
    run.delete()
    client.similarities.delete(name)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"similarity": "absent"}, NotFound, "no similarity"),
        ({"reduction": "none"}, InvalidInput, "reduction"),
        ({"auroc": True}, InvalidInput, "keeps no scores, so it cannot give auroc"),
        ({"weights": [1, -1]}, InvalidInput, r"weights\[1\]"),
        ({"weights": [1, 1], "classes": [*"abc"]}, InvalidInput, "classes"),
        ({"classes": ["only"]}, InvalidInput, "classes names fewer than two"),
        ({"weights": [1]}, InvalidInput, "weights are for fewer than two"),
        ({"weights": []}, InvalidInput, "weights are for fewer than two"),
        ({"tags": {"a": "line\nbreak"}}, InvalidInput, "printable"),
        ({"tags": {"a": [1]}}, InvalidInput, "tags"),
        ({"tags": {1: "a"}}, InvalidInput, "tags"),
        ({"tags": '{"a":' + "[" * 5000}, InvalidInput, "tags"),
    ],
)
def test_a_run_that_could_never_score_is_not_created(client, name, options, error, message):
    with pytest.raises(error, match=message):
        client.runs.create(name, **options)
    with pytest.raises(NotFound, match="no run"):
        client.runs.get(name)


def test_listing_by_tag_and_time(client, name):
    runs = [client.runs.create(f"{name}-{n}", tags={"job": name, "n": n % 2}) for n in range(4)]
    runs[0].add(*predictions(5))

    def listed(tags=None, **times):
        return [
            each.name[-1] for each in client.runs.list(tags={"job": name, **(tags or {})}, **times)
        ]

    second = runs[1].created_at
    assert abs(second - datetime.now(UTC)) < timedelta(minutes=5)
    assert listed() == [*"0123"]
    assert listed({"n": 1}) == [*"13"]
    assert listed({"n": "' OR 1=1 --"}) == []
    assert listed(since=second.astimezone(timezone(timedelta(hours=9)))) == [*"123"]
    assert listed(since="2020-01-01", until=second.replace(tzinfo=None)) == ["0"]
    first, empty, *_ = client.runs.list(tags={"job": name})
    report = runs[0].report()
    assert (first.count, first.metrics, first.intervals) == (5, report.metrics, report.intervals)
    assert (empty.count, empty.loss, empty.tags) == (0, None, {"job": name, "n": "1"})


def test_pages_over_plain_http(http, name):
    for number in range(3):
        http.put(f"/v1/runs/{name}-{number}", json={"tags": {"job": name}})
        batch = {"logits": [[2, 0, 1]], "labels": [0], "slices": {"fold": ["a"]}}
        http.put(f"/v1/runs/{name}-0/batches/{number}", json=batch).raise_for_status()
    first = http.get("/v1/runs", params={"tags": f"job={name}", "limit": 2}).json()
    last = http.get("/v1/runs", params={"tags": f"job={name}", "after": first["next"]}).json()
    assert [run["name"][-1] for run in first["items"] + last["items"]] == [*"012"]
    assert last["next"] is None
    http.put(f"/v1/runs/{name}-3", json={"tags": {"job": name, "n": 3}})
    [both] = http.get("/v1/runs", params={"tags": [f"job={name}", "n=3"]}).json()["items"]
    assert both["name"] == f"{name}-3"
    assert "repeated" in http.get("/v1/runs", params={"tags": ["n=2", "n=3"]}).text
    batches = f"/v1/runs/{name}-0/batches"
    assert http.get(f"{batches}?limit=2").json() == {"batch_ids": ["0", "1"], "next": "1"}
    assert http.get(f"{batches}?after=1").json() == {"batch_ids": ["2"], "next": None}
    assert http.get(f"/v1/runs/{name}-0/report?by=fold").json()["slices"]["a"]["count"] == 3
    assert http.get(f"/v1/runs/{name}-0/worst?label=0&where=fold=a").json()["row"] == [0, 1, 2]


def test_a_deleted_run_is_gone(client, run):
    run.add(*predictions(5), batch_id="b")
    client.runs.delete(run.name)
    for use in (run.report, run.delete, run.batch_ids, lambda: run.add(*predictions(5))):
        with pytest.raises(NotFound, match="no run"):
            use()
    assert client.runs.create(run.name).add(*predictions(6, 3), batch_id="b").count == 6
