"""`lossd runs`, and `lossd score --run`."""

from pathlib import Path

import pandas as pd
import pytest

from tests.predictions import predictions
from tests.report_oracle import assert_same

COLUMNS = "--id-column", "id", "--slice", "fold"


@pytest.fixture
def shards(lossd):
    """Three files, of which the last begins with the end of the second."""
    logits, labels = predictions(90, 3)
    frame = pd.DataFrame(logits, columns=["logit_low", "logit_mid", "logit_top"])
    frame["label"] = [("low", "mid", "top")[label] for label in labels]
    frame["id"], frame["fold"] = [f"r{row}" for row in range(90)], [*"ab"] * 45
    frame.to_csv("all.csv", index=False)
    for number, at in enumerate([slice(30), slice(30, 60), slice(58, 90)]):
        frame[at].to_csv(f"part-{number}.csv", index=False)
    return [f"part-{number}.csv" for number in range(3)]


@pytest.fixture(params=["in process", "url", "grpc_url"])
def where(request):
    if request.param == "in process":
        return ()
    return "--url", getattr(request.getfixturevalue("server"), request.param)


def test_files_join_a_run_once_each(lossd, shards, where, name):
    into = *COLUMNS, "--run", name, *where
    lossd("score", *shards[:2], "--ordinal", 0.3, "--bins", 5, *into)
    report = lossd("score", "part-*.csv", *into, "--json").json
    expected = lossd("score", "all.csv", *COLUMNS, "--ordinal", 0.3, "--bins", 5, "--json").json
    for field in ("loss", "count", "metrics", "worst", "calibration"):
        assert_same(report[field], expected[field])
        assert_same(report["slices"]["b"][field], expected["slices"]["b"][field])
    assert (report["repeats"], report["similarity"]) == (2, "ordinal-3-0.3@1")
    assert report.pop("read")[-2:] == [
        f"run {name}: part-1.csv was there already",
        f"run {name}: part-2.csv added 30 rows",
    ]
    assert lossd("runs", "report", name, "--by", "fold", *where, "--json").json == report


def test_a_file_that_does_not_fit_the_run_changes_nothing(lossd, shards):
    assert lossd("score", shards[0], *COLUMNS, "--run", "r").status == 0
    frame = pd.read_csv(shards[1])
    frame.assign(label=frame["label"].mask(frame.index == 7, "odd")).to_csv("odd.csv", index=False)
    frame.assign(id=[f"r{row}" for row in range(30)]).to_csv("from-0.csv", index=False)
    for arguments, message in [
        ((shards[1], *COLUMNS, "--bins", 3), "exists with bins=15, not 3"),
        ((shards[1], *COLUMNS, "--auroc"), "auroc"),
        ((shards[0], "--id-column", "id"), "has part-0.csv already, but read in another way"),
        (("odd.csv", *COLUMNS), "odd.csv, line 9"),
        (("from-0.csv", *COLUMNS), "from-0.csv: ids, row"),
    ]:
        done = lossd("score", *arguments, "--run", "r")
        assert (done.status, done.out) == (2, "")
        assert message in done.err
    assert lossd("runs", "show", "r", "--json").json["count"] == 30


def test_the_life_of_a_run(lossd, shards):
    assert "no runs yet" in lossd("runs", "list").err
    assert not Path("lossd-data").exists()
    made = lossd("runs", "create", "r", "--tag", "model=a=b", "--step", 0, "--top-k", 2)
    assert "model=a=b" in made.out
    assert "top2_accuracy" in lossd("score", "all.csv", *COLUMNS, "--run", "r").out
    assert lossd("runs", "list", "--tag", "model=a=b").out.splitlines()[1].split()[:3] == [
        "r",
        "0",
        "90",
    ]
    assert lossd("runs", "list", "--until", "2020-01-01", "--json").json == []
    assert "90 in 1 batches" in lossd("runs", "show", "r").out
    assert "90 rows" in lossd("runs", "report", "r").out

    assert lossd("runs", "export", "r", "rows.csv").out == "Wrote 90 rows to rows.csv.\n"
    wanted = pd.read_csv("rows.csv").query("label == 'mid' and `slices.fold` == 'b'")
    worst = lossd("runs", "worst", "r", "--label", "mid", "--where", "fold=b", "--limit", 3).out
    assert [line.split()[1] for line in worst.splitlines()[1:]] == [*wanted.nlargest(3, "loss").id]

    assert lossd("runs", "create", "r", "--tag", "model").status == 2
    assert lossd("runs", "delete", "r").status == 0
    assert lossd("runs", "report", "r").status == 2
