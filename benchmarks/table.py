"""Comparisons as a Markdown table, and the hardware that they were measured on."""

import os
import platform
import re
from pathlib import Path

import torch

from benchmarks.harness import AtMost, Comparison, Faster, Unit, Within

HEADER = "| work | lossd | against | its figure | ratio | target |\n|---|--:|---|--:|--:|---|"

_SCALES = {
    "seconds": {"s": 1.0, "ms": 1e-3, "µs": 1e-6},
    "bytes": {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1.0},
}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    parts = [
        model[1] if model else platform.machine(),
        f"{os.cpu_count()} cores",
        f"{memory / 2**30:.0f} GiB",
        *([torch.cuda.get_device_name()] if torch.cuda.is_available() else []),
        platform.system(),
        f"Python {platform.python_version()}",
        f"torch {torch.__version__}",
    ]
    return ", ".join(parts)


def row(comparison: Comparison) -> str:
    ours, theirs, unit = comparison.ours, comparison.theirs, comparison.unit
    cells = [
        comparison.work,
        _amount(ours, unit),
        comparison.against,
        "" if theirs is None else _amount(theirs, unit),
        _ratio(comparison),
        _target(comparison) + (" **missed**" if comparison.missed else ""),
    ]
    return f"| {' | '.join(cells)} |"


def _amount(amount: float, unit: Unit) -> str:
    scales = list(_SCALES[unit].items())
    name, scale = next((pair for pair in scales if amount >= pair[1]), scales[-1])
    return f"{float(f'{amount / scale:.3g}'):g} {name}"


def _ratio(comparison: Comparison) -> str:
    ours, theirs, target = comparison.ours, comparison.theirs, comparison.target
    if not (ours and theirs):
        return ""
    if comparison.unit == "bytes":
        return f"{ours / theirs:.2f}× the size"
    if isinstance(target, Faster) or (not isinstance(target, Within) and ours < theirs):
        return f"{theirs / ours:.2f}× as fast"
    return f"{ours / theirs:.2f}× the time"


def _target(comparison: Comparison) -> str:
    match comparison.target:
        case Faster(times):
            return f"at least {times:g}×"
        case Within(times):
            return f"at most {times:g}×"
        case AtMost(amount):
            return f"at most {_amount(amount, comparison.unit)}"
    return ""
