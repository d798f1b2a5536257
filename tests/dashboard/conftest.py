import os
from pathlib import Path

import numpy as np
import pytest

import lossd
from tests.browser import CHROMIUM, DESKTOP, chromium
from tests.dashboard.data import AWKWARD, CLASSES, EXAMPLE, GROUPS
from tests.servers import Server


@pytest.fixture(scope="module")
def browser():
    """By module, since Playwright keeps an event loop running that other tests would meet."""
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails on a console error, a dialog, or a request to another host."""
    contexts, faults = [], []

    def visit(url, *, expecting=None, **options):
        contexts.append(context := browser.new_context(**{"viewport": DESKTOP, **options}))
        own = url if url.startswith("file:") else "/".join(url.split("/")[:3]) + "/"
        page = context.new_page()
        page.set_default_timeout(20_000)

        def logged(message):
            if message.type in ("error", "warning") and f"of {expecting} " not in message.text:
                faults.append(message.text)

        def requested(request):
            if not request.url.startswith((own, "data:")):
                faults.append(request.url)

        page.on("console", logged)
        page.on("request", requested)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A server with a few runs, which no test changes."""
    with Server(tmp_path_factory.mktemp("site")) as server, lossd.Client(server.url) as client:
        client.similarities.from_groups("kinds", GROUPS, similarity=0.2, classes=CLASSES)
        client.similarities.from_groups("kinds", GROUPS, classes=CLASSES)
        client.weights.from_counts("rare", [30, 10, 0], classes=["a", "b", "c"])
        read = {"id_column": "id", "slice_columns": ["light"]}
        client.runs.add_files("flowers", Path(EXAMPLE), similarity="kinds", **read)

        random = np.random.default_rng(0)
        labels, noise = random.integers(6, size=400), random.normal(size=(400, 6))
        for model, skill in ("small", 0.5), ("large", 1.0):
            for step in 1, 2, 3:
                run = client.runs.create(f"{model}-{step}", tags={"model": model}, step=step)
                logits = noise + skill * step * np.eye(6)[labels]
                run.add(logits, labels, classes=CLASSES, ids=range(400), slices={"odd": labels % 2})

        client.similarities.from_groups("awkward", AWKWARD[::-1], classes=AWKWARD)
        client.weights.put("awkward", range(len(AWKWARD)), classes=AWKWARD)
        for name, shift in ("awkward", 0), ("awkward-too", 1):
            tags = {"<b>key": AWKWARD[shift]}
            run = client.runs.create(name, similarity="awkward", tags=tags, step=1)
            logits = np.roll(np.eye(len(AWKWARD)) * 3, shift, axis=1)
            slices = {AWKWARD[1]: AWKWARD}
            run.add(logits, AWKWARD, classes=AWKWARD, ids=AWKWARD, slices=slices)

        client.runs.create("zero", step=2).add(probs=[[1, 0, 0], [0.9, 0.1, 0]], labels=[1, 1])
        client.runs.create("waiting")
        client.runs.create("summary", keep_rows=False).add(noise, labels)
        many = client.runs.create("many")
        many.add(random.normal(size=(700, 700)), np.arange(700))
        yield server


@pytest.fixture(scope="session")
def stored(site):
    with lossd.Client(site.url) as client:
        yield client
