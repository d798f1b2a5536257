"""grpcurl, by reflection alone, as the manual shows it."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

PAGE = Path(__file__).parents[2] / "docs/grpc.md"

pytestmark = pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")


def run(server, script):
    script = script.replace("127.0.0.1:8401", server.grpc_url.removeprefix("grpc://"))
    return subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=False)


def test_the_manuals_commands_give_the_right_losses(server, name):
    [script] = re.findall(r"^```sh\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    result = run(server, script.replace('"size"', f'"{name}"'))
    assert result.returncode == 0, result.stderr
    assert "lossd.v1.Registry" in result.stdout.splitlines()
    logits = np.array([[2.0, 0.5, -1.0], [0.1, 0.2, 3.0]])
    expected = [np.mean(np.log(np.exp(logits).sum(axis=1)) - [2, 3]), -np.log(0.35 + 0.2 + 0.05)]
    losses = re.findall(r'^  "loss": ([\d.]+)', result.stdout, re.MULTILINE)
    assert list(map(float, losses)) == pytest.approx(expected)
    assert all(f"{loss:.4f}" in PAGE.read_text() for loss in expected)


def test_an_error_shows_its_details(server):
    request = '{"logits": {"shape": [1, 2], "values": [2, 3]}, "labels": {"integers": [5]}}'
    result = run(server, f"grpcurl -plaintext -d '{request}' 127.0.0.1:8401 lossd.v1.Scoring/Score")
    for expected in ("Code: InvalidArgument", '"code": "invalid_input"', '"row": "0"'):
        assert expected in result.stderr
