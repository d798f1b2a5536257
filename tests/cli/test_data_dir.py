"""A data directory that is not what it should be."""

import shutil

import pytest

from lossd import Unavailable
from lossd_service import embedded


def test_a_tilde_is_the_home_directory(lossd, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert lossd("weights", "add", "w", "--values", "1,2", "--data-dir=~/store").status == 0
    assert (tmp_path / "home/store/lossd.db").exists()


def test_one_that_cannot_be_looked_into_is_an_error_without_a_traceback(lossd):
    done = lossd("weights", "list", "--data-dir", "x" * 300)
    assert done.status == 3
    assert done.err.startswith("lossd: Cannot use")
    assert "--data-dir" in done.err


def test_no_write_is_acknowledged_once_the_store_is_deleted(tmp_path):
    with embedded(tmp_path / "store", device="cpu") as client:
        run = client.runs.create("run")
        shutil.rmtree(tmp_path / "store")
        with pytest.raises(Unavailable, match="deleted or replaced"):
            run.add([[2.0, 3.0]], [0])
