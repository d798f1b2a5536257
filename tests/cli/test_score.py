import os
import pty
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

from examples import make


def test_the_examples_are_what_their_script_makes(examples, tmp_path):
    make.write(tmp_path)
    made = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert made == {path.name: path.read_text() for path in examples.glob("*.csv")}


def test_a_report_is_printed_and_nothing_is_left_behind(lossd, examples):
    done = lossd("score", examples / "predictions.csv", "--slice", "light", "--id-column", "id")
    assert (done.status, done.err) == (0, "")
    assert all(part in done.out for part in ("labels: 'label'", "accuracy", "light=night", "img-0"))
    assert lossd("similarities", "list", "--json").json == []
    assert not list(Path().iterdir())


def test_a_server_gives_the_same_report(lossd, examples, server):
    path = examples / "predictions.csv"
    arguments = "score", path, "--top-k", 2, "--top-k", 3, "--json"
    local = lossd(*arguments).json
    assert lossd(*arguments, "--url", server.url).json == local
    frame = pd.read_csv(path)
    guesses = frame.filter(like="prob_").idxmax(axis=1).str.removeprefix("prob_")
    assert local["metrics"]["accuracy"] == pytest.approx(accuracy_score(frame.label, guesses))
    assert "top3_accuracy" in local["metrics"]


def test_a_pattern_stands_for_its_files(lossd, examples):
    for name in ("a[1].csv", "b.csv"):
        Path(name).write_bytes((examples / "predictions.csv").read_bytes())
    assert lossd("score", "*.csv", "--json").json["count"] == 1200
    assert lossd("score", "a[1].csv", "--json").json["count"] == 600


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv"], "Cannot read missing.csv"),
        (["."], "is a directory"),
        (["a.csv", "--input", "odds"], "logits"),
        (["a.csv", "--similarity", "none"], "none"),
        (["a.csv", "--similarity", "s", "--ordinal", "0.5"], "not both"),
        (["a.csv", "a.csv", "--labels", "a.csv"], "one file of labels for each"),
        (["a.csv", "--colour"], "--colour"),
    ],
)
def test_bad_input_exits_with_2(lossd, arguments, cause):
    Path("a.csv").write_text("label,p\n1,0.25\n")
    done = lossd("score", *arguments, "--json")
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


def test_an_unreachable_server_exits_with_3(lossd, examples):
    with socket.socket() as bound:  # ours, and not listening
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        done = lossd("score", examples / "predictions.csv", "--url", url)
    assert (done.status, done.out) == (3, "")
    assert "Cannot reach" in done.err


def test_text_stays_text(lossd):
    red, bold = "\x1b[31mred", "[bold]b[/bold]"
    Path("\x1b[2J.csv").write_text(f"label,{red},{bold}\n{red},0.75,0.25\n{bold},0.5,0.5\n")
    lossd("weights", "add", "w", "--values", "1,2", "--classes", f"{red},{bold}")
    for done in (lossd("score", "\x1b[2J.csv"), lossd("weights", "show", "w")):
        assert bold in done.out
        assert "\x1b" not in done.out
    assert "\x1b" not in lossd("score", "\x1b[2J").err


def test_remote_commands_stay_light_and_show_progress_on_a_terminal(examples, server):
    script = (
        "import sys; from lossd_service.cli import main\n"
        "try: main()\n"
        "finally: print({'torch', 'pyarrow', 'sqlalchemy', 'numba'} & set(sys.modules))"
    )
    screen, terminal = pty.openpty()
    arguments = ["score", examples / "predictions.csv", "--url", server.url]
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how a terminal ends
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        assert process.stdout.read().endswith(b"set()\n")
    assert process.returncode == 0
    assert b"Uploading" in shown


def test_version(lossd):
    done = lossd("--version")
    assert (done.status, done.out[:6]) == (0, "lossd ")


def test_a_path_that_cannot_be_looked_up_is_bad_input(lossd):
    done = lossd("score", "x" * 300)
    assert (done.status, done.err[:18]) == (2, "lossd: Cannot read")
