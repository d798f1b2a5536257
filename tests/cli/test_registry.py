from pathlib import Path

import numpy as np
import pytest

NAMES = ["rose", "violet", "truck"]
KINDRED = [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]
LOPSIDED = [[1, 0.5, 0], [0.25, 1, 0], [0, 0, 1]]
ORDER = "--classes", "rose,violet,truck"


@pytest.fixture
def remote(lossd, server):
    return lambda *arguments: lossd(*arguments, "--url", server.url)


@pytest.mark.parametrize(
    ("option", "text", "more", "matrix"),
    [
        ("--groups", "class,group\nrose,a\nviolet,a\ntruck,b\n", (), KINDRED),
        ("--groups", "rose\ta\nviolet\ta\ntruck\tb\n", (), KINDRED),
        ("--groups", "Made,today\n\nGroup,Class\na,rose\na,violet\nb,truck\n", (), KINDRED),
        ("--groups", "id,kind,family\n2,truck,b\n0,rose,a\n1,violet,a\n", (), KINDRED),
        ("--groups", '{"truck": "b", "rose": "a", "violet": "a"}', ORDER, KINDRED),
        ("--groups", '["a", "a", "b"]', ORDER, KINDRED),
        ("--tree", "all flower\nall truck\nflower rose\nflower violet\n", ORDER, KINDRED),
        ("--tree", "child,parent\nf,all\ntruck,all\nrose,f\nviolet,f\n", ORDER, KINDRED),
        ("--tree", '[["a", "f"], ["a", "truck"], ["f", "rose"], ["f", "violet"]]', ORDER, KINDRED),
        ("--matrix", "rose,violet,truck\n1,.5,0\n.25,1,0\n0,0,1\n", (), LOPSIDED),
        (
            "--matrix",
            ";truck;rose;violet\nrose;0;1;0,5\nviolet;0;0,25;1\ntruck;1;0;0",
            (),
            LOPSIDED,
        ),
        (
            "--matrix",
            ",truck,rose,violet\ntruck,1,0,0\nrose,0,1,.5\nviolet,0,.25,1",
            ORDER,
            LOPSIDED,
        ),
        (
            "--matrix",
            "rose,violet,truck,,\n1,.5,0,rose,\n.25,1,0,violet,\n0,0,1,truck,",
            (),
            LOPSIDED,
        ),
        ("--matrix", "1 .5 0\n.25 1 0\n0 0 1\n", ORDER, LOPSIDED),
        (
            "--matrix",
            f'{{"classes": {NAMES}, "matrix": {LOPSIDED}}}'.replace("'", '"'),
            (),
            LOPSIDED,
        ),
        ("--embeddings", "rose 1 1 0 0\nviolet 0 1 1 0\ntruck 0 0 0 1\n", (), KINDRED),
        (
            "--embeddings",
            '{"rose": [1,1,0,0], "violet": [0,1,1,0], "truck": [0,0,0,1]}',
            (),
            KINDRED,
        ),
    ],
)
def test_similarities_from_files(remote, name, option, text, more, matrix):
    Path("file").write_text(text)
    added = remote("similarities", "add", name, option, "file", *more, "--json")
    assert added.json["classes"] == NAMES
    np.testing.assert_allclose(
        remote("similarities", "matrix", name).json["matrix"], matrix, atol=1e-7
    )


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("--groups", "class,group\nrose,a\nviolet,\n", "line 3: 'group' is empty"),
        ("--groups", "class,group\nrose,a\nrose,b\n", "'rose' must not be repeated"),
        ("--groups", "class,x,y\nrose,a,a\nviolet,a,b\ntruck,b,b\n", "--column"),
        ("--groups", "class,group\nrose,flower\nviolet,Flower.\n", "'flower', 'Flower.'"),
        ("--groups", "class,group\n,a\n,b\n", "line 2: 'class' is empty"),
        ("--embeddings", "class,x,y\na,1,0\nb,1,1\nTotal,2,1\n", "remove the row 'Total'"),
        ("--matrix", ",a,b\na,1,0\nc,0,1\n", "Only rows: 'c'. Only columns: 'b'"),
        ("--matrix", ",a,b\na,1,0\nb,?,1\n", "line 3: 'a' holds '?'"),
    ],
)
def test_broken_files_store_nothing(lossd, option, text, cause):
    Path("file").write_text(text)
    done = lossd("similarities", "add", "s", option, "file")
    assert done.status == 2
    assert cause in done.err
    assert lossd("similarities", "list", "--json").json == []


def test_weights(remote, name):
    def values(*arguments):
        return remote("weights", "add", name, *arguments, "--json").json["values"]

    Path("counts.csv").write_text("label,count\ntruck,1\nrose,3\nviolet,2\n")
    np.save("weights.npy", [0.5, 2])
    assert values("--counts", "counts.csv", *ORDER) == pytest.approx([2 / 3, 1, 2])
    assert values("--counts", "3,2,1") == pytest.approx([2 / 3, 1, 2])
    assert values("--values", "weights.npy") == [0.5, 2]
    Path("counts.csv").write_text("label;count\ntruck;1.200\nrose;3\n")
    assert "line 2: '1.200'" in remote("weights", "add", name, "--counts", "counts.csv").err


def test_an_entrys_life_in_the_data_directory(lossd, examples, monkeypatch):
    monkeypatch.setenv("LOSSD_DATA_DIR", "store")
    add = "similarities", "add", "s"
    assert "s@1" in lossd(*add, "--ordinal", 0.5, "--classes", 6).out
    assert "s@2" in lossd(*add, "--groups", examples / "groups.csv", "--similarity", 0.25).out
    assert [path.name for path in Path().iterdir()] == ["store"]
    assert "s@2" in lossd("similarities", "list").out
    assert "0.25" in lossd("similarities", "show", "s").out
    report = lossd("score", examples / "predictions.csv", "--similarity", "s", "--json").json
    assert (report["similarity"], "superclass_accuracy" in report["metrics"]) == ("s@2", True)
    assert lossd("similarities", "delete", "s@2").status == 0
    assert lossd("similarities", "show", "s", "--json").json["kind"] == "ordinal"
    assert lossd("similarities", "show", "s@2").status == 2


def test_commands_share_a_running_servers_store(lossd, remote, server, name):
    lossd("weights", "add", name, "--values", "1,2", "--data-dir", server.data_dir)
    assert remote("weights", "show", name, "--json").json["values"] == [1, 2]
