import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from lossd_service.cli import main


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def lossd(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LOSSD_DATA_DIR", raising=False)
    monkeypatch.setenv("LOSSD_DEVICE", "cpu")

    def run(*arguments):
        with pytest.raises(SystemExit) as raised:
            main([str(argument) for argument in arguments])
        return Done(raised.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"
