"""The manual's code runs as written, in order, against a real server."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import Server

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A `console` block is one that a test cannot run: it installs, serves, or needs Docker.
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("docs")) as server:
        yield server


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_code_blocks_run(page, fresh, tmp_path, monkeypatch):
    if (ROOT / "examples").is_dir():
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lossd.client.DEFAULT_URL", fresh.url)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    addresses = {"127.0.0.1:8400": fresh.url, "127.0.0.1:8401": fresh.grpc_url}
    namespace = {}
    for language, written in BLOCK.findall(page.read_text()):
        code = written.replace(".venv/bin/", "")
        for default, url in addresses.items():
            code = code.replace(default, url.partition("://")[2])
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif "grpcurl" not in code or shutil.which("grpcurl"):
            command = ["bash", "-euo", "pipefail", "-c", code]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            assert result.returncode == 0, f"{code}\n{result.stdout}{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
