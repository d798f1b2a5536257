"""Run where only lossd-client is installed: it is thin, and scores on the server at LOSSD_URL."""

import math
import os
import re
from importlib import metadata, util

import httpx

import lossd
from lossd import figures

needs = [need for need in metadata.requires("lossd-client") if "extra ==" not in need]
assert {re.split(r"[^\w-]", need)[0] for need in needs} == {"httpx", "numpy", "pydantic"}, needs
for heavy in "torch", "lossd_service", "grpc":
    assert util.find_spec(heavy) is None, f"{heavy} came with the client"

with lossd.Client() as client:
    client.similarities.ordinal("near", classes=2, r=0.5)
    logits = [[0.0, math.log(3)]]
    assert math.isclose(client.score(logits, [0]).loss, -math.log(1 / 4))
    assert math.isclose(client.score(logits, [0], similarity="near").loss, -math.log(5 / 8))
    assert "<rect" in figures.reliability(client.evaluate(logits, [0])).svg()
assert "No runs yet" in httpx.get(os.environ["LOSSD_URL"]).text
print("The wheel serves, and the client alone scores on it.")
