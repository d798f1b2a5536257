"""Text as people save it."""

import csv

import numpy as np
import pytest


def lines_of(frame, **how):
    return frame.to_csv(index=False, **how).splitlines()


def with_line(frame, number, line):
    lines = lines_of(frame)
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


SAVED = {
    "semicolons and decimal commas": lambda f: f.to_csv(sep=";", decimal=","),
    "quoted decimal commas": lambda f: f.to_csv(decimal=","),
    "both decimal marks": lambda f: f.to_csv(sep=";").replace(".", ",", 300),
    "byte-order mark": lambda f: "\ufeff" + f.to_csv(index=False),
    "CRLF": lambda f: f.to_csv(lineterminator="\r\n"),
    "CR": lambda f: f.to_csv(lineterminator="\r"),
    "all quoted": lambda f: f.to_csv(quoting=csv.QUOTE_ALL),
    "spaces": lambda f: f.to_csv().replace(",", " , "),
    "title": lambda f: "Results, final\n\n" + f.to_csv(),
    "padded title": lambda f: "Model 7,,,,,\nRows,200,,,,\n,,,,,\n" + f.to_csv(),
    "two-row header": lambda f: ",truth of it,scores,scores,scores,scores\n" + f.to_csv(),
    "Excel's separator line": lambda f: "sep=;\n" + f.to_csv(sep=";"),
    "R's row names": lambda f: f.to_csv(sep="\t", index_label=False),
    "empty rows": lambda f: with_line(f, 90, "\n  \n,,,,\n") + "\n,,,,\n\n",
    "trailing separator": lambda f: ",\n".join(lines_of(f)) + ",",
    "capitals": lambda f: f.rename(columns=str.upper),
    "labels in capitals": lambda f: f.assign(
        label=f.label.where(f.index < 150, f.label.str.upper())
    ),
    "line breaks in text": lambda f: f.assign(text='one\n"two",\n\nthree'),
    "a lone quote": lambda f: f.assign(text="5 in").to_csv().replace("5 in", '5"', 1),
    "another encoding in other text": lambda f: f.assign(text="café").to_csv().encode("cp1252"),
}


@pytest.mark.parametrize("form", SAVED)
def test_gives_the_clean_result(read, data, small_pieces, form):
    report = read(SAVED[form](data.frame()))
    assert data.fits(report)
    assert [row.label for row in report.per_class] == data.names


@pytest.mark.parametrize("spelling", ["{}.0", "{:.18e}", " {} "])
def test_labels_may_be_whole_floats(read, data, spelling):
    assert data.fits(read(data.frame("p{at}", label=[spelling.format(y) for y in data.y.tolist()])))


@pytest.mark.parametrize("line", [2, 150])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("rose,0.5,,0.25,0.25", "'violet' is empty"),
        (",0.5,0,0.25,0.25", "'label' is empty"),
        ("rose,0.5,#N/A,0.25,0.25", "'violet' holds '#N/A'"),
        ("rose,0.5,NaN,0.25,0.25", "the score in 'violet' is NaN"),
        ("rose,0.5,0.5,0.25,0.25", "the probabilities sum to 1.5"),
        ("tulip,0.5,0,0.25,0.25", "in the labels, 'tulip' is not one of the classes"),
        ("rose,0.5,0.25,0.25", "there are 5 columns separated by ',', but this row has 4"),
        ("rose,0.5,0.25,0.25,0,0", "there are 5 columns"),
        ('"rose,0.5,0,0.25,0.25', "a quoted value is not closed"),
    ],
)
def test_a_broken_row_is_refused_with_its_line(refusal, data, small_pieces, line, row, cause):
    assert f"a.csv, line {line}: {cause}" in refusal(with_line(data.frame(), line, row))


def test_lines_count_titles_gaps_and_line_breaks(refusal, data, small_pieces):
    frame = data.frame().assign(text="one\r\ntwo")
    frame.loc[120, "bus"] = 7
    text = "Title\r\n\r\n" + frame.to_csv(lineterminator="\r\n").replace("\r\n5,", "\r\n\r\n5,")
    assert f"line {3 + 1 + 2 * 120 + 1}: " in refusal(text)


def test_an_open_quote_swallows_no_rows(refusal, data):
    text = data.frame().assign(text=np.arange(200)).to_csv().replace(",7\n", ',"7\n')
    assert "line 9: a quoted value is not closed" in refusal(text)


def test_encodings_are_named(refusal, data):
    text = data.frame().to_csv()
    assert "UTF-16" in refusal(text.encode("utf-16"))
    assert "not UTF-8" in refusal(text.replace("rose", "rosé").encode("cp1252"))
    assert "line 150: 'label' is not UTF-8" in refusal(
        with_line(data.frame(), 150, "rosé,1,0,0,0").encode("cp1252")
    )


@pytest.mark.parametrize("text", ["", "\n \n", "label,a,b\n", "label,a,b\n,,\n"])
def test_nothing_to_score(refusal, text):
    assert refusal(text) in ("a.csv is empty.", "a.csv has no rows.")


def test_a_broken_json_line_is_named(refusal, small_pieces):
    lines = ['{"label": 0, "logits": [1.5, "-Infinity"]}', ""] * 60
    for line, cause in {
        '{"label": 0, "logits": [1.5': "this is not valid JSON",
        '{"label": 0, "logits": [1.5, 2, 3]}': "'logits' holds 3 values, and others 2",
        '{"label": 0, "logits": [1.5, null]}': "'logits' at 1 holds 'null'",
        '{"logits": [1.5, 2]}': "'label' is empty",
        '{"label": 5, "logits": [1.5, 2]}': "in the labels, 5 is out of range",
    }.items():
        assert f"line 121: {cause}" in refusal("\n".join([*lines, line]), "a.jsonl")
