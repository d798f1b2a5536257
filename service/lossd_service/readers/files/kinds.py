"""What scores are, judged from their values."""

from collections.abc import Iterable

import numpy as np

from lossd.errors import InvalidInput
from lossd.models.scoring import ScoreKind
from lossd.tensors import Array
from lossd_service.engine.checks import SUM_TOLERANCE

JUDGED_ROWS = 10_000
_TELLING_RUN = 32  # logits resemble probabilities by chance, but never in so many rows on end


def judge(name: str, blocks: Iterable[Array]) -> ScoreKind:
    """By what most rows are, so that a few broken probabilities do not make a file of logits."""
    votes: dict[str, int] = {}
    count = 0
    for block in blocks:
        rows = block[: JUDGED_ROWS - count]
        for what, holds in _tests(rows).items():
            votes[what] = votes.get(what, 0) + int(holds.sum())
        if (count := count + len(rows)) == JUDGED_ROWS:
            break
    verdict = next((what for what, number in votes.items() if 2 * number >= max(count, 1)), None)
    match verdict:
        case "probs" | "log_probs":
            return "probs" if verdict == "probs" else "log_probs"
        case None:
            return "logits"
    raise InvalidInput(f"{name}: {verdict}. If they are logits, say so with --input logits.")


def _tests(rows: Array) -> dict[str, Array]:
    lowest, highest = rows.min(axis=1), rows.max(axis=1)
    bounded = (lowest >= 0) & (highest <= 1 + SUM_TOLERANCE)
    if rows.shape[1] == 1:
        every = np.ones(len(rows), bool)
        return {
            "probs": (lowest >= 0) & (highest <= 1),
            "no score is positive, so they may be log-probabilities (--input log_probs)": every
            & (highest <= 0).all(),
            "every score is from 0 to 100, as percentages are; divide those by 100": every
            & ((lowest >= 0) & (highest <= 100)).all(),
        }
    sums = rows.sum(axis=1, dtype=np.float64)
    negative = highest <= SUM_TOLERANCE
    masses = np.zeros(len(rows))
    masses[negative] = np.exp(rows[negative], dtype=np.float64).sum(axis=1)
    return {
        "probs": bounded & (np.abs(sums - 1) <= SUM_TOLERANCE),
        "log_probs": np.abs(masses - 1) <= SUM_TOLERANCE,
        "the scores sum to 100 in each row; divide percentages by 100": (lowest >= 0)
        & (np.abs(sums / 100 - 1) <= SUM_TOLERANCE / 5),
        "the scores lie from 0 to 1 but do not sum to 1, so a class's column may be missing, "
        "or one too many (--score-columns)": bounded & (highest > 0),
    }


def first_probabilities(rows: Array) -> int | None:
    """Where, among rows of logits, a run of probability vectors starts."""
    if rows.shape[1] == 1 or _first_run((rows[:, 0] >= 0) & (rows[:, 0] <= 1)) is None:
        return None
    varied = rows.max(axis=1) > rows.min(axis=1)
    return _first_run(varied & (rows.min(axis=1) >= 0) & (np.abs(rows.sum(axis=1) - 1) <= 0.02))


def _first_run(holds: Array) -> int | None:
    at = np.flatnonzero(holds)
    starts = at[: max(len(at) - _TELLING_RUN + 1, 0)]
    runs = starts[at[_TELLING_RUN - 1 :] - starts == _TELLING_RUN - 1]
    return int(runs[0]) if len(runs) else None
