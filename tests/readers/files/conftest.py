from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from lossd import InvalidInput
from lossd_service.readers.files import arrays, parquet, source

NAMES = ["rose", "violet", "bus", "truck"]  # not in alphabetical order


@dataclass
class Data:
    """Predictions, with their cross-entropy from torch."""

    logits: np.ndarray
    y: np.ndarray

    def __post_init__(self):
        log_probs = torch.tensor(self.logits).log_softmax(1)
        self.log_probs, self.probs = log_probs.numpy(), log_probs.exp().numpy()
        self.loss = torch.nn.functional.nll_loss(log_probs, torch.tensor(self.y)).item()
        self.names = NAMES
        self.words = np.array(NAMES)[self.y]

    def frame(self, pattern="{name}", kind="probs", **others):
        columns = [pattern.format(name=name, at=at, nth=at + 1) for at, name in enumerate(NAMES)]
        scores = pd.DataFrame(getattr(self, kind), columns=columns)
        return pd.concat([pd.DataFrame(others or {"label": self.words}), scores], axis=1)

    def fits(self, report):
        return report.count == len(self.y) and report.loss == pytest.approx(self.loss, rel=1e-9)


@pytest.fixture
def make_data():
    def make(rows):
        random = np.random.default_rng(rows)
        y = random.integers(len(NAMES), size=rows)
        return Data(random.normal(size=(rows, len(NAMES))) + 2 * np.eye(len(NAMES))[y], y)

    return make


@pytest.fixture
def data(make_data):
    return make_data(200)


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_pieces(monkeypatch):
    """So that a small file is read in many pieces."""
    monkeypatch.setattr(source, "TEXT_BLOCK_BYTES", 1500)
    for module in (arrays, parquet):
        monkeypatch.setattr(module, "PIECE_BYTES", 1000)


@pytest.fixture
def read(embedded):
    """The report on a frame, a text or bytes, saved as a.csv."""

    def read(content, name="a.csv", **options):
        text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
        return embedded.evaluate_file(name, **options)

    return read


@pytest.fixture
def refusal(read):
    def refusal(*arguments, **options):
        with pytest.raises(InvalidInput) as raised:
            read(*arguments, **options)
        return str(raised.value)

    return refusal
