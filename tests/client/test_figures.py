"""The figures, read back from their SVG."""

import csv
import math
from datetime import UTC, datetime
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix

import lossd
from lossd import figures
from lossd.figures import axes
from lossd.seriation import seriate

SVG = "{http://www.w3.org/2000/svg}"


def tips(figure):
    return [title.text for title in ElementTree.fromstring(figure.svg()).iter(f"{SVG}title")][1:]


def test_the_heat_map_of_cifar_has_every_cell_and_whole_superclasses(embedded, shared, name):
    folder = shared / "data" / "cifar100"
    logits, labels = np.load(folder / "scores.npy"), np.load(folder / "targets.npy")
    rows = list(csv.DictReader((folder / "superclasses.csv").read_text().splitlines()))
    classes, groups = ([row[key] for row in rows] for key in ("fine_name", "coarse_name"))
    embedded.similarities.from_groups(name, groups, classes=classes)
    report = embedded.evaluate(logits, labels, similarity=name, confusions=10_000)
    cells = [tip.split()[:4] for tip in tips(figures.confusion_matrix(report)) if "→" in tip]
    expected = confusion_matrix(labels, logits.argmax(1))
    assert {(a, b[:-1]): int(count) for a, _, b, count in cells} == {
        (classes[i], classes[j]): expected[i, j] for i, j in np.argwhere(expected)
    }
    order = [groups[classes.index(label)] for label in dict.fromkeys(cell[0] for cell in cells)]
    assert order == [group for group in order[::5] for _ in range(5)]
    cut = figures.confusion_matrix(embedded.evaluate(logits, labels))
    assert "Only the 1,000 largest" in cut.caption


def test_seriation_finds_a_shuffled_line():
    places = np.random.default_rng(0).permutation(40)
    found = places[seriate(0.8 ** np.abs(places[:, None] - places))].tolist()
    assert found in (list(range(40)), list(range(40))[::-1])


@pytest.mark.parametrize(
    "arguments",
    [
        {"logits": np.zeros((0, 3)), "labels": np.zeros(0, int)},
        {"probs": [[1, 0], [1, 0]], "labels": [1, 0]},
        {"probs": [[1, 0]], "labels": [1]},
        {"probs": [[1, 0]], "labels": [0]},
        {"logits": [[1e9, 0], [0, 3]], "labels": [1, 1]},
        {"logits": [[3, 0], [0, 3]], "labels": [1, 1], "sample_weights": [0, 0]},
        {"logits": [[3, 0], [0, 3]], "labels": [1, 1], "sample_weights": [0.5, 1e-9]},
        {"logits": [[3, 0, 0], [0, 3, 0]], "labels": [1, 2], "ignore_index": 0},
        {"logits": np.eye(3) * 3, "labels": [1, 2, 2], "classes": ["\0<", "]]>&", ""]},
    ],
)
def test_any_report_gives_well_formed_figures(embedded, arguments):
    report = embedded.evaluate(**arguments)
    for draw in figures.reliability, figures.loss_histogram, figures.confusion_matrix:
        for node in ElementTree.fromstring(draw(report).svg()).iter():
            sizes = [node.get(key, "0").removesuffix("%") for key in ("width", "height", "x", "y")]
            assert all(map(math.isfinite, map(float, sizes)))
            assert min(map(float, sizes[:2])) >= 0


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=4))
def test_a_scale_holds_its_values_and_few_ticks(values):
    scale = axes.numbers(values)
    assert all(-1e-6 <= scale(value) <= 1 + 1e-6 for value in values)
    assert 1 <= len(scale.ticks) <= 8


@given(st.integers(0, 10**9))
def test_a_time_scale_has_few_ticks(span):
    start = datetime(2020, 1, 1, 0, 0, 7, tzinfo=UTC).timestamp()
    assert 1 <= len(axes.times([start, start + span]).ticks) <= 7


def test_a_figure_shows_in_a_notebook_and_saves(embedded, tmp_path):
    figure = figures.reliability(embedded.evaluate(probs=[[0.9, 0.1]] * 4, labels=[0, 0, 0, 1]))
    assert tips(figure) == ["Confidence 87% to 93%: 4 rows, 90.0% sure and 75.0% right"]
    for text in "a.svg", "a.html":
        figure.save(tmp_path / text)
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag == f"{SVG}svg"
    assert figure._repr_html_() in (tmp_path / "a.html").read_text()
    with pytest.raises(lossd.InvalidInput, match=r"\.svg or \.html"):
        figure.save(tmp_path / "a.png")
