"""Measures each topic, prints its table, and keeps a copy in benchmarks/results/."""

import argparse
import importlib
import pkgutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from benchmarks import table
from benchmarks.harness import CannotRun, Comparison

Topic: TypeAlias = Callable[[], Iterable[Comparison]]

_HERE = Path(__file__).parent
_CANNOT_RUN = 3  # an exit status


def topics(names: list[str]) -> dict[str, Topic]:
    """The named topics, or all. Naming them spares the imports of the others."""
    modules = [module.name for module in pkgutil.iter_modules([str(_HERE)])]
    found = {}
    for name in names or modules:
        if name in modules and not name.startswith("_"):
            module = importlib.import_module(f"benchmarks.{name}")
            if hasattr(module, "comparisons"):
                found[name] = module.comparisons
    if unknown := [name for name in names if name not in found]:
        sys.exit(f"There is no topic {unknown[0]}. The topics are: {', '.join(topics([]))}.")
    return found


def report(name: str, comparisons: Iterable[Comparison]) -> Iterator[str]:
    for position, comparison in enumerate(comparisons):
        if position == 0:
            yield f"## {name}\n\n{table.hardware()}\n\n{table.HEADER}"
        yield table.row(comparison)


def measure(name: str, comparisons: Topic) -> None:
    lines = []
    try:
        for line in report(name, comparisons()):
            print(line, flush=True)
            lines.append(f"{line}\n")
    except CannotRun as reason:
        print(f"{name} cannot run: {reason}\n", file=sys.stderr)
        sys.exit(_CANNOT_RUN)
    (_HERE / "results").mkdir(exist_ok=True)
    (_HERE / "results" / f"{name}.md").write_text("".join(lines), encoding="utf-8")
    print()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help="all of them by default")
    names = parser.parse_args().topics
    chosen = topics(names)
    if len(chosen) == 1:
        measure(*chosen.popitem())
        return
    # A process each: the heap that one topic leaves would hide the next one's growth, and slow it.
    allowed = {0} if names else {0, _CANNOT_RUN}
    statuses = [subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in chosen]
    sys.exit(not allowed.issuperset(statuses))


if __name__ == "__main__":
    main()
