"""Measures each topic, prints its table, and keeps a copy in benchmarks/results/."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from benchmarks import table
from benchmarks.harness import CannotRun, Comparison

Topic: TypeAlias = Callable[[], Iterable[Comparison]]

_HERE = Path(__file__).parent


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


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help="all of them by default")
    names = parser.parse_args().topics
    results = _HERE / "results"
    results.mkdir(exist_ok=True)
    for name, comparisons in topics(names).items():
        lines = []
        try:
            for line in report(name, comparisons()):
                print(line, flush=True)
                lines.append(f"{line}\n")
        except CannotRun as reason:
            if names:
                sys.exit(f"{name} cannot run: {reason}")
            print(f"## {name}\n\nNot run: {reason}")
        else:
            (results / f"{name}.md").write_text("".join(lines), encoding="utf-8")
        print()


if __name__ == "__main__":
    main()
