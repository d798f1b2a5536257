"""Writes constraints.txt: the newest versions that pyproject.toml allows, for each Python."""

import json
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from importlib import metadata
from pathlib import Path

PYTHONS = "3.11", "3.12", "3.13"
ROOT = Path(__file__).parents[1]
HEADER = """\
# The versions that make and the Dockerfile install. Written by `make constraints`.
# The GPU libraries are left to torch, which names their versions itself.
"""


def torch_without_gpu_libraries() -> tuple[str, str]:
    """The installed torch's version and metadata, to resolve with no download of gigabytes."""
    try:
        torch = metadata.distribution("torch")
    except metadata.PackageNotFoundError:
        sys.exit("First install into .venv the version of torch that is to be pinned.")
    version = torch.version.partition("+")[0]
    needs = [need for need in torch.requires or () if not re.match("nvidia|cuda|triton", need)]
    lines = ["Metadata-Version: 2.1", "Name: torch", f"Version: {version}"]
    return version, "\n".join(lines + [f"Requires-Dist: {need}" for need in needs])


def resolve(python: str, requirements: list[str]) -> dict[str, str]:
    version, description = torch_without_gpu_libraries()
    with tempfile.TemporaryDirectory() as venv:
        subprocess.run([f"python{python}", "-m", "venv", "--without-pip", venv], check=True)
        torch = Path(venv, f"lib/python{python}/site-packages/torch-{version}.dist-info")
        torch.mkdir()
        (torch / "METADATA").write_text(description)
        report = Path(venv, "report.json")
        install = [sys.executable, "-m", "pip", "--python", venv, "install", "--quiet"]
        subprocess.run([*install, "--dry-run", "--report", report, *requirements], check=True)
        found = [item["metadata"] for item in json.loads(report.read_bytes())["install"]]
    pins = {re.sub(r"[-_.]+", "-", item["name"]).lower(): item["version"] for item in found}
    return pins | {"torch": version}


def lines(name: str, versions: dict[str, str]) -> list[str]:
    """One pin, or one for each Python where they differ. The last holds for later Pythons too."""
    if len(set(versions.values())) == 1:
        return [f"{name}=={next(iter(versions.values()))}\n"]
    pins = []
    for version in dict.fromkeys(versions.values()):
        first, *others = [python for python in versions if versions[python] == version]
        last = (others or [first])[-1]
        bounds = [f'python_version >= "{first}"'] * (first != PYTHONS[0])
        bounds += [f'python_version <= "{last}"'] * (last != PYTHONS[-1])
        pins.append(f"{name}=={version} ; {' and '.join(bounds)}\n")
    return pins


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    versions: dict[str, dict[str, str]] = defaultdict(dict)
    for python in PYTHONS:
        for name, version in resolve(python, [need for group in groups for need in group]).items():
            versions[name][python] = version
    pins = [line for name in sorted(versions) for line in lines(name, versions[name])]
    (ROOT / "constraints.txt").write_text(HEADER + "".join(pins))


if __name__ == "__main__":
    main()
