"""Seeded predictions, for tests that need some but do not care which."""

import numpy as np


def predictions(shape, classes=7, seed=0):
    """Logits of a model that is right about half of the time, and their labels."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=shape)
    logits = random.normal(size=(*labels.shape, classes)) + 1.5 * np.eye(classes)[labels]
    return logits, labels


def part(arguments, at):
    """The rows `at` of each array among a call's arguments."""
    return {k: part(v, at) if isinstance(v, dict) else v[at] for k, v in arguments.items()}
