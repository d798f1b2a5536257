"""A Report as text, HTML, dicts and frames."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from lossd import Report
from tests.report_oracle import assert_same

NAMES = ["<script>alert(1)</script>", "猫", "a\x1b[2Jb\n"]


@pytest.fixture(scope="module")
def report(client):
    probs = [[0.7, 0.2, 0.1], [0.0, 0.4, 0.6], [0.1, 0.8, 0.1]]
    labels = [NAMES[0], NAMES[0], NAMES[1]]
    return client.evaluate(
        probs=probs, labels=labels, classes=NAMES, ids=NAMES, slices={"<b>": NAMES}
    )


def test_text(report):
    lines = str(report).splitlines()
    assert lines[0] == "3 rows, 3 classes, loss inf"
    assert ["accuracy", "0.6667", "0.2077", "to", "0.9385"] in map(str.split, lines)
    assert all(line.isprintable() for line in lines)
    classes = lines[lines.index("Classes") + 1 :][:4]
    assert {len(line) + line.count("猫") for line in classes} == {len(classes[0])}
    assert repr(report) == str(report)


def test_names_stay_text_in_html(report):
    for shown in report, *report.slices.values():
        page = ElementTree.fromstring(shown._repr_html_())
        assert not {"script", "b"} & {element.tag for element in page.iter()}
    assert NAMES[0] in [cell.text for cell in ElementTree.fromstring(report._repr_html_()).iter()]


def test_json_is_valid_and_reads_back(report):
    text = report.model_dump_json()
    fields = json.loads(text, parse_constant=pytest.fail)
    assert fields["metrics"]["cross_entropy"] == fields["worst"]["loss"][0] == "Infinity"
    assert fields["per_class"]["recall"] == [0.5, 1, None]
    assert_same(Report.model_validate_json(text), report, 0)


def test_dicts_and_frames(report):
    assert type(report.to_dict()["slices"]) is dict
    assert report.to_dict()["slices"]["猫"]["count"] == 1
    assert report.confusions.to_dicts() == [
        {"label": NAMES[0], "prediction": NAMES[2], "count": 1, "weight": 1.0}
    ]
    frame = report.to_pandas()
    assert frame.loc["accuracy"].tolist() == pytest.approx([2 / 3, 0.2077, 0.9385], abs=1e-4)
    assert np.isnan(frame.loc["kappa", "low"])
    assert report.per_class.to_pandas().set_index("label").loc["猫", "f1"] == 1
    assert report.slices_to_pandas().set_index("value").loc["猫", "accuracy"] == 0


def test_results_that_hold_arrays_can_be_compared(embedded):
    logits = [[2.0, -1.0, 0.5], [0.0, 3.0, 1.0]]
    for ask in (embedded.score, embedded.evaluate):
        first, again, other = (ask(logits, y, reduction="none") for y in ([0, 1], [0, 1], [0, 2]))
        assert first == again
        assert first != first.model_copy(update={"losses": other.losses})
        assert first != ask(logits, [0, 1]) != first.loss
    assert len({first.intervals["accuracy"], again.intervals["accuracy"]}) == 1
