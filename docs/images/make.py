"""Makes dashboard.png from the example files: `python -m docs.images.make`. Needs Chromium."""

import csv
import tempfile
from pathlib import Path

import lossd
from tests.browser import chromium
from tests.servers import Server

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
WIDTH = 1200

if __name__ == "__main__":
    _, *groups = csv.reader((EXAMPLES / "groups.csv").read_text(encoding="utf-8").splitlines())
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server, chromium() as browser:
        with lossd.Client(server.url) as client:
            client.similarities.from_groups("kinds", dict(groups))
            client.runs.add_files("example", EXAMPLES / "predictions.csv", similarity="kinds")
        page = browser.new_page(viewport={"width": WIDTH, "height": 1400})
        page.goto(f"{server.url}/runs/example")
        above_tables = {"x": 0, "y": 0, "width": WIDTH}
        above_tables["height"] = page.locator("#classes").bounding_box()["y"]
        page.screenshot(path=HERE / "dashboard.png", clip=above_tables)
