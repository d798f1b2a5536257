"""What a person does in the browser."""

import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import lossd
from lossd_service.cli import main
from tests.browser import PHONE
from tests.dashboard.data import AWKWARD, CLASSES, EXAMPLE, card, column
from tests.servers import Server

expect.set_options(timeout=20_000)

ROWS = list(csv.DictReader(EXAMPLE.read_text().splitlines()))
for row in ROWS:
    row["prediction"] = max(CLASSES, key=lambda name: float(row[f"prob_{name}"]))
PAGES = [
    "/",
    "/runs/flowers",
    "/runs/flowers/rows?label=rose",
    "/compare?baseline=large-3&candidate=small-3",
    "/registry",
    "/registry/similarities/kinds",
    "/score",
]


def ids(**wanted):
    return {row["id"] for row in ROWS if wanted.items() <= row.items()}


def test_runs_are_filtered_sorted_and_charted(visit, site, stored):
    page = visit(site.url)
    page.get_by_label("Filter").fill("model=large")
    names = page.locator("#runs tbody th")
    expect(names).to_have_text(["large-3", "large-2", "large-1"])
    page.get_by_role("link", name="accuracy", exact=True).click()
    expect(names).to_have_text(["large-1", "large-2", "large-3"])
    page.get_by_label("Filter").fill("MODEL")
    page.get_by_label("Metric").select_option("brier")
    page.get_by_label("By tag").select_option("model")
    expect(page.locator(".legend li")).to_have_text(["large", "small"])
    expect(page.get_by_role("heading", name="brier over step")).to_be_visible()
    page.reload()  # the address holds every choice
    expect(page.locator("polyline.curve")).to_have_count(2)
    brier = stored.runs.get("small-2").report().metrics["brier"]
    page.get_by_role("link", name=f"small-2: {brier:.4f}").click()
    expect(page.locator("h1")).to_have_text("small-2")


def test_a_class_a_cell_and_a_slice_open_their_rows(visit, site):
    page = visit(f"{site.url}/runs/flowers")
    accuracy = np.mean([row["label"] == row["prediction"] for row in ROWS])
    expect(card(page, "accuracy")).to_contain_text(re.compile(rf"{accuracy:.4f}\s+0\.81\d\d to"))
    mistaken = ids(label="rose", prediction="tulip")
    page.get_by_role("link", name=f"rose → tulip: {len(mistaken)} rows, ").click()
    expect(page.locator("h1")).to_have_text("Rows with label rose and prediction tulip")
    assert set(column(page, "rows", 1)) == mistaken

    page.go_back()
    page.locator("#classes").get_by_role("link", name="tractor").click()
    expect(page.locator("h1")).to_have_text("Rows with label tractor")
    assert set(column(page, "rows", 1)) == ids(label="tractor")

    page.go_back()
    page.get_by_role("link", name="night").click()
    page.get_by_role("link", name="Show more").click()
    expect(page.locator("#rows tbody tr")).to_have_count(len(ids(light="night")))
    assert set(column(page, "rows", 1)) == ids(light="night")


def test_a_run_refreshes_and_keeps_the_readers_place(visit, server, name):
    with lossd.Client(server.url) as client:
        run = client.runs.create(name)
        page = visit(f"{server.url}/runs/{name}")
        expect(page.get_by_text("Waiting for the first rows")).to_be_visible()
        run.add(np.eye(40) * 3, np.arange(40))
        expect(card(page, "accuracy")).to_contain_text("1.0000")
        page.locator("#classes").get_by_role("button", name="class").dblclick()
        page.get_by_label("Filter Classes").fill("9")
        run.add(np.eye(40) * 3, np.arange(40)[::-1])
        expect(card(page, "accuracy")).to_contain_text("0.5000")
    assert column(page, "classes", 1) == ["39", "29", "19", "9"]
    expect(page.get_by_label("Filter Classes")).to_be_focused()


def test_two_ticked_runs_are_compared_with_the_worst_first(visit, site, stored):
    page = visit(site.url)
    expect(page.get_by_role("button", name="Compare")).to_be_disabled()
    for name in "small-3", "large-3":
        page.get_by_label(f"Compare {name}").check()
    page.get_by_role("button", name="Compare").click()
    page.get_by_role("link", name="Swap").click()
    expect(page.get_by_role("heading", name="small-3 against large-3")).to_be_visible()
    found = stored.runs.compare("large-3", "small-3").metrics
    verdicts = [found[name].verdict for name in column(page, "metrics", 1)]
    assert verdicts[: verdicts.count("worse")] == ["worse"] * verdicts.count("worse") != []
    interval = f"{found['accuracy'].low:.4f} to {found['accuracy'].high:.4f}"
    expect(page.locator("#metrics")).to_contain_text(interval)
    page.locator("#slice").get_by_role("link", name="odd=1").first.click()
    expect(page.locator("h1")).to_have_text("Rows with odd 1")


def test_the_registry_shows_versions_runs_and_weights(visit, site):
    page = visit(f"{site.url}/registry")
    page.get_by_role("link", name="kinds").click()
    expect(page.get_by_role("img", name="rose → tulip: 0.5000")).to_be_visible()
    assert (column(page, "runs", 1), column(page, "runs", 2)) == (["flowers"], ["kinds@2"])
    page.get_by_role("link", name="version 1").click()
    expect(page.get_by_role("img", name="rose → tulip: 0.2000")).to_be_visible()
    page.goto(f"{site.url}/registry/weights/rare")
    bars = [bar.bounding_box()["width"] for bar in page.locator("rect.right").all()[:2]]
    assert bars[1] == pytest.approx(3 * bars[0], rel=0.01)
    expect(page.get_by_text("undefined for 1 class, whose count was 0")).to_be_visible()


def test_names_ids_and_tags_stay_text(visit, site):
    page = visit(f"{site.url}/?by=<b>key")
    paths = ["/runs/awkward-too", "/compare?baseline=awkward&candidate=awkward-too"]
    paths += ["/registry/similarities/awkward", "/registry/weights/awkward"]
    expect(page.locator(".legend")).to_contain_text(AWKWARD[0])
    page.get_by_role("link", name=AWKWARD[1]).click()
    expect(page.locator("#runs tbody th")).to_have_text(["awkward-too"])
    for path in paths:
        page.goto(site.url + path)
        assert not page.locator("main :is(img, b, script)").count()
        assert all(text in page.locator("main").text_content() for text in AWKWARD)
    for text in AWKWARD:
        page.goto(f"{site.url}/runs/awkward")
        page.locator("#classes").get_by_role("link", name=text).click()
        expect(page.locator("h1")).to_have_text(f"Rows with label {text}")
        assert column(page, "rows", 1) == [text]


def test_infinite_and_undefined_values_have_their_reasons(visit, site):
    page = visit(f"{site.url}/runs/zero")
    expect(card(page, "cross_entropy")).to_contain_text("∞ Infinite, as a label has probability 0")
    expect(page.locator("#metrics")).to_contain_text("Undefined. Every label is the same class")
    expect(page.locator("#classes")).to_contain_text("this class was never predicted")
    expect(page.get_by_role("img", name="Infinite loss: 1 row")).to_be_visible()
    page.goto(f"{site.url}/?metric=mcc&q=zero")
    expect(page.locator("#runs")).to_contain_text("Infinite, as a label has probability 0")
    expect(page.locator("#runs")).to_contain_text("Undefined. Every label, or every prediction")


def test_many_classes_and_a_run_without_rows(visit, site):
    page = visit(f"{site.url}/runs/many")
    assert not page.get_by_text("Confusion matrix").count()
    expect(page.get_by_role("heading", name="Top confusions")).to_be_visible()
    page.get_by_label("A class to open").fill("699")
    page.keyboard.press("Enter")
    expect(page.locator("#rows tbody th")).to_have_text(["699"])
    page.goto(f"{site.url}/runs/summary")
    expect(page.get_by_role("heading", name="Loss per row")).to_be_visible()
    assert not page.locator("main a[href*='/rows']").count()


def test_the_keyboard_reaches_a_cell(visit, site):
    page = visit(f"{site.url}/runs/flowers")
    for _ in range(12):  # a figure is one stop, however many marks it has
        page.keyboard.press("Tab")
        if page.locator("[aria-label='Confusion matrix'] :focus").count():
            break
    for key in "ArrowRight", "ArrowRight", "ArrowDown", "ArrowLeft":
        page.keyboard.press(key)
    expect(page.locator(".tip")).to_contain_text("tulip → rose")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Rows with label tulip and prediction rose")


def test_pages_fit_a_phone_in_the_dark(visit, site):
    page = visit(site.url, viewport=PHONE, color_scheme="dark")
    for path in [*PAGES, "/runs/awkward", "/runs/many"]:
        page.goto(site.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path
    page.goto(f"{site.url}/runs/flowers")
    assert brightness(page, "body", "backgroundColor") < 40 < 200 < brightness(page, "text", "fill")
    page.emulate_media(color_scheme="light")
    assert brightness(page, "text", "fill") < 40 < 200 < brightness(page, "body", "backgroundColor")


def brightness(page, selector, style):
    colour = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{style}")
    return np.mean([int(part) for part in re.findall(r"\d+", colour)[:3]])


def test_a_newcomer_signs_in_once_and_drops_a_file(visit, tmp_path):
    with Server(
        tmp_path, token="full-s3cret", read_token="read-s3cret", log_level="debug"
    ) as server:
        page = visit(f"{server.url}/registry")
        page.get_by_label("Token").fill("read-s3cret")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Registry")
        assert page.evaluate("document.cookie") == ""

        page.goto(f"data:text/html,<a href='{server.url}/'>from another site</a>")
        page.get_by_role("link").click()
        expect(page.locator("h1")).to_have_text("No runs yet")
        expect(page.locator("pre").first).to_contain_text(f'Client("{server.url}")')
        page.wait_for_load_state()
        dragged = page.evaluate_handle(
            """text => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([text], "p.csv"));
                return transfer;
            }""",
            EXAMPLE.read_text(),
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dragged})
        expect(page.get_by_role("heading", name="p.csv")).to_be_visible()
        page.locator("#classes").get_by_role("link", name="violet").click()
        expect(page.locator("#rows tbody tr:visible")).to_have_count(len(ids(label="violet")))

        page.reload()
        with lossd.Client(server.url, token="full-s3cret") as client:
            assert client.runs.list() == []
            client.runs.create("first")
        expect(page.get_by_role("link", name="first")).to_be_visible()
        page.get_by_role("button", name="Sign out").click()
        page.goto(server.url)
        expect(page.locator("h1")).to_have_text("Sign in")
        assert "s3cret" not in server.log


def test_a_file_that_is_refused_can_be_read_another_way(visit, site):
    page = visit(f"{site.url}/score", expecting=422)
    file = {"name": "two.csv", "mimeType": "text/csv", "buffer": b"a,b,p\n1,0,0.9\n0,0,0.2\n"}
    page.get_by_label("A file of predictions").set_input_files(file)
    expect(page.locator("#drop .problem")).to_contain_text("label-column")
    page.get_by_label("Label column").fill("b")
    page.get_by_label("Score columns").fill("p")
    page.get_by_role("button", name="Score again").click()
    expect(card(page, "accuracy")).to_contain_text("0.5000")


def test_scores_and_labels_in_two_files(visit, site, tmp_path):
    np.save(tmp_path / "scores.npy", np.eye(4)[np.arange(100_000) % 4] * 3)
    np.save(tmp_path / "targets.npy", np.arange(100_000) % 2)
    page = visit(f"{site.url}/score")
    page.get_by_label("A file of predictions").set_input_files(sorted(tmp_path.glob("*.npy"))[::-1])
    expect(card(page, "accuracy")).to_contain_text("0.5000")


def test_the_page_of_a_file_stands_alone(visit, site, tmp_path, capsys):
    path = tmp_path / "report.html"
    with pytest.raises(SystemExit, match="0"):
        main(["score", str(EXAMPLE), "--id-column", "id", "--html", str(path), "--url", site.url])
    assert "600 rows" in capsys.readouterr().out
    page = visit(path.as_uri())
    assert brightness(page, "body", "backgroundColor") > 200  # so the policy let its style in
    page.get_by_role("link", name=re.compile(r"bus → truck: \d+ rows, ")).click()
    expect(page.locator("#rows .narrowed")).to_contain_text("label bus and prediction truck")
    assert set(column(page, "rows", 1)) == ids(label="bus", prediction="truck")
