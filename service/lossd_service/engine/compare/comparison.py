"""From two runs to their Comparison."""

import numpy as np

from lossd.models.comparison import CompareOptions, Comparison
from lossd_service.engine.compare.bootstrap import block_count
from lossd_service.engine.compare.differences import Differences
from lossd_service.engine.compare.gathering import Gathered, Gathering
from lossd_service.engine.compare.pairing import Map, Scratch
from lossd_service.engine.compare.regressions import regressions
from lossd_service.engine.compare.sides import Common, Side
from lossd_service.engine.compare.sums import CLASSES

PIECES_IN_HAND = 5  # the most that `memory_needed` allows for
_ROWS_IN_HAND, _BYTES_PER_ROW_IN_HAND = 1 << 19, 240
_BYTES_PER_CELL = 48


@np.errstate(all="ignore")
def compare(
    baseline: Side, candidate: Side, options: CompareOptions, each: Map, scratch: Scratch
) -> Comparison:
    """`each` maps work over items, in order. `scratch` holds rows that come in another order."""
    common = Common(baseline, candidate)
    found = Gathering(common, options, each, scratch).gather()
    differences = Differences(common, found, options.seed)
    notes = _pairing_notes(common, found) | common.notes | differences.notes

    slices = [
        (("slice", name), [f"{name}={value}" for value in values])
        for name, values in found.values.of.items()
    ]
    worse = {}
    for table, scopes in (("worse_classes", [(CLASSES, common.names)]), ("worse_slices", slices)):
        worse[table], count = regressions(
            found.sums, scopes, found.pairing != "none", options.limit
        )
        if count > options.limit:
            notes[table] = f"Holds the surest {options.limit:,} of {count:,}."
    if not found.from_rows:
        notes["worse_classes"] = "Classes are compared only where both runs keep their rows."

    listing = found.listing
    broken, fixed, unmatched = listing.tables()
    return Comparison(
        baseline=baseline.name,
        candidate=candidate.name,
        pairing=found.pairing,
        baseline_count=baseline.count,
        candidate_count=candidate.count,
        count=found.pairs,
        only_in_baseline=listing.alone[0].count,
        only_in_candidate=listing.alone[1].count,
        different_labels=listing.relabelled.count,
        metrics=differences.metrics,
        notes=notes,
        worse_classes=worse["worse_classes"],
        worse_slices=worse["worse_slices"],
        broken_count=listing.broken.count,
        fixed_count=listing.fixed.count,
        broken=broken,
        fixed=fixed,
        unmatched=unmatched,
    )


def memory_needed(side: Side) -> int:
    """Roughly: for the rows in hand, the bootstrap, confusions, and a binary task's log-odds."""
    classes = side.scheme.class_count
    in_hand = min(side.count, _ROWS_IN_HAND) * _BYTES_PER_ROW_IN_HAND
    blocks = 2 * 3 * 8 * min(block_count(classes) * classes, 512 * side.count)
    cells = min(side.count, classes**2) * _BYTES_PER_CELL
    return in_hand + blocks + cells + (16 * side.count if classes == 2 else 0)


def _pairing_notes(common: Common, found: Gathered) -> dict[str, str]:
    if found.why_unpaired:
        return {"pairing": f"Unpaired, as {found.why_unpaired}. The runs count as independent."}
    baseline, candidate = common.sides
    counts = {
        f"only in {baseline.name}": found.listing.alone[0].count,
        f"only in {candidate.name}": found.listing.alone[1].count,
        "with different labels": found.listing.relabelled.count,
    }
    left_out = ", ".join(f"{count:,} {why}" for why, count in counts.items() if count)
    return {"pairing": f"Rows left out of every figure: {left_out}."} if left_out else {}
