"""The histogram of losses."""

import numpy as np


def test_the_bins_count_what_numpy_counts(embedded, name):
    random = np.random.default_rng(0)
    logits = random.normal(size=(3000, 4)) * 10.0 ** random.integers(-1, 8, (3000, 1))
    labels = random.integers(4, size=3000)
    logits[np.arange(7), labels[:7]] = -np.inf
    report = embedded.evaluate(logits, labels, reduction="none")
    *finite, infinite = report.loss_histogram
    for row in finite:
        inside = (row.low <= report.losses) & (report.losses < row.high)
        assert (row.count, row.mistakes) == (
            inside.sum(),
            (logits.argmax(1) != labels)[inside].sum(),
        )
    assert (finite[0].low, finite[-1].high, infinite.low, infinite.count) == (0, np.inf, np.inf, 7)
    assert sum(report.loss_histogram.count) == 3000

    run = embedded.runs.create(name, keep_rows=False)
    for part in np.array_split(np.arange(3000), 3):
        run.add(logits[part], labels[part])
    assert run.report().loss_histogram == report.loss_histogram
