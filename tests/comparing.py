"""Two models' predictions on the same rows, and the plain definitions of what they score."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.special import log_softmax


@dataclass(frozen=True)
class Predictions:
    logits: np.ndarray
    labels: np.ndarray
    ids: np.ndarray

    def __getitem__(self, rows):
        return Predictions(self.logits[rows], self.labels[rows], self.ids[rows])

    def having(self, **changes):
        return replace(self, **changes)

    @property
    def predicted(self):
        return self.logits.argmax(-1)

    @property
    def correct(self):
        return (self.predicted == self.labels).astype(float)

    @property
    def cross_entropy(self):
        log_probs = log_softmax(self.logits, -1)
        return -np.take_along_axis(log_probs, self.labels[..., None].clip(0), -1)[..., 0]


def two_models(rows=400, classes=4, skills=(2.0, 1.5), seed=0, tokens=()):
    """They share some of their noise, as do the tokens of one sample."""
    random = np.random.default_rng(seed)
    shape = (rows, *tokens)
    labels = random.integers(classes, size=shape)
    shared, truth = random.normal(size=(*shape, classes)), np.eye(classes)[labels]
    models = []
    for skill in skills:
        of_sample = skill + random.normal(size=(rows, *[1] * len(tokens), 1)) * bool(tokens)
        logits = of_sample * truth + shared + 0.7 * random.normal(size=shared.shape)
        models.append(Predictions(logits, labels, np.arange(rows) * 7 - 50))
    return models


def assert_same_metrics(found, expected):
    assert list(found.metrics) == list(expected.metrics)
    for name, difference in expected.metrics.items():
        for field, value in vars(difference).items():
            wanted = pytest.approx(value, rel=1e-6) if isinstance(value, float) else value
            assert getattr(found.metrics[name], field) == wanted, (name, field)


def shuffled(predictions, seed=1):
    return predictions[np.random.default_rng(seed).permutation(len(predictions.ids))]
