"""A run's rows as files."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from lossd import Conflict, InvalidInput, exports
from tests.predictions import predictions

READERS = {"parquet": pd.read_parquet, "csv": pd.read_csv}


@pytest.mark.parametrize("rows_at_once", [70, 1000])
@pytest.mark.parametrize("kind", READERS)
def test_every_kept_row(client, name, tmp_path, monkeypatch, kind, rows_at_once):
    monkeypatch.setattr(exports, "_ROWS_AT_ONCE", rows_at_once)
    names, (logits, labels) = np.array(["ñ", "b,", 'c"']), predictions(200, 3)
    logits[0, labels[0]], labels[5] = -np.inf, -100
    ids, weights = np.array([f"id {row}" for row in range(200)]), np.linspace(1, 2, 200)
    options = {"similarity": client.similarities.ordinal(name, names, 0.5).ref}
    run = client.runs.create(name, **options)
    for at in (slice(150), slice(140, 200)):
        folds = {"fold": np.arange(200)[at] % 3}
        run.add(logits[at], labels[at], sample_weights=weights[at], ids=ids[at], slices=folds)

    assert run.export(tmp_path / f"rows.{kind}") == 199
    assert [path.name for path in tmp_path.iterdir()] == [f"rows.{kind}"]
    frame, kept = READERS[kind](tmp_path / f"rows.{kind}"), np.flatnonzero(labels >= 0)
    assert [*frame["row"]] == [*kept]
    assert [*frame["id"]] == [*ids[kept]]
    assert [*frame["label"]] == [*names[labels[kept]]]
    assert [*frame["prediction"]] == [*names[logits.argmax(1)[kept]]]
    assert [*frame["slices.fold"].astype(int)] == [*kept % 3]
    losses = client.score(
        logits, labels, sample_weights=weights, reduction="none", **options
    ).losses
    np.testing.assert_allclose(frame["loss"], losses[kept])
    for metric in ("cross_entropy", "simloss", "brier", "rps"):
        mean = np.average(frame[metric], weights=frame["weight"])
        assert mean == pytest.approx(run.report().metrics[metric])


def test_ids_and_names_stay_text_in_a_spreadsheet(embedded, name, tmp_path):
    changed = ["=1+1", "+1", "-x", "@SUM(A1)", " =A1", "\t1", "'quoted", "007", "1E5", "1.50"]
    changed += ["1234567890123456789", "2027-01-02", "3/4", "12:30", "SEPT2", "1-Mar", "50%"]
    plain = ["cat", "a=b", "0", "12", "-5", "0.25", "9f1c-44", "", "mark", "line\nbreak"]
    texts = changed + plain
    run = embedded.runs.create(name, classes=texts)
    run.add(3 * np.eye(len(texts)), texts, ids=texts, slices={"s": texts})
    run.export(tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(encoding="utf-8", newline="") as file:
        assert file.read(1) == "\ufeff"
        rows = list(csv.DictReader(file))
    run.export(tmp_path / "rows.parquet")
    for column in ("id", "label", "prediction", "slices.s"):
        assert [row[column] for row in rows] == [f"'{text}" for text in changed] + plain
        assert [*pd.read_parquet(tmp_path / "rows.parquet")[column]] == texts


def test_long_integer_ids_keep_their_digits(embedded, name, tmp_path):
    run = embedded.runs.create(name)
    run.add(*predictions(2), ids=[7, 2**62 + 1])
    run.export(tmp_path / "rows.csv")
    assert [*pd.read_csv(tmp_path / "rows.csv")["id"]] == ["7", f"'{2**62 + 1}"]


@pytest.mark.parametrize("kind", READERS)
def test_a_plain_download_and_an_empty_run(http, name, kind):
    http.put(f"/v1/runs/{name}", json={})
    for count in (0, 1):
        response = http.get(f"/v1/runs/{name}/rows?format={kind}")
        assert kind in response.headers["content-type"]
        assert len(READERS[kind](io.BytesIO(response.content))["loss"]) == count
        http.put(f"/v1/runs/{name}/batches/b", json={"logits": [[3, 1, 2]], "labels": [0]})


def test_an_export_that_fails_leaves_the_old_file(embedded, name, tmp_path, monkeypatch):
    run, path = embedded.runs.create(name), tmp_path / "rows.csv"
    run.add(*predictions(9))
    with pytest.raises(InvalidInput, match=r"\.parquet or \.csv"):
        run.export(tmp_path / "rows.xlsx")
    with pytest.raises(InvalidInput, match="Cannot write"):
        run.export(tmp_path / "absent" / "rows.csv")
    path.write_text("old")
    monkeypatch.setattr(run, "info", lambda info=run.info(): info)  # noqa: B008
    run.delete()
    embedded.runs.create(name).add(*predictions(9))
    with pytest.raises(Conflict, match="deleted while"):
        run.export(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
