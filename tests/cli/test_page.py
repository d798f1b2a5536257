"""`lossd score --html`. The page itself is tried in a browser, in tests/dashboard."""

import pytest


def test_a_run_gets_a_page_too(lossd, examples, tmp_path):
    done = lossd("score", examples / "predictions.csv", "--run", "first", "--html", "first.html")
    assert done.status == 0, done.err
    assert "The 600 highest losses of 600 rows" in (tmp_path / "first.html").read_text()


@pytest.mark.parametrize(("page", "cause"), [("a.csv", ".html file"), ("no/a.html", "no folder")])
def test_a_wrong_destination_is_refused_before_the_work(lossd, examples, tmp_path, page, cause):
    (tmp_path / "a.csv").write_text("kept")
    done = lossd("score", "--html", page, examples / "predictions.csv")
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
    assert (tmp_path / "a.csv").read_text() == "kept"
