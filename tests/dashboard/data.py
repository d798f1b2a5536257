from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "predictions.csv"
CLASSES = ["rose", "tulip", "violet", "bus", "truck", "tractor"]
GROUPS = ["flower"] * 3 + ["vehicle"] * 3
AWKWARD = [
    "<img src=x onerror=alert(1)>",
    '"><b>x y</b>',
    "</text></svg><script>",
    "a&amp;b=c#d?e",
    "{{ 7*7 }} $x$",
    "猫/../%2F",
]


def column(page, table, at):
    """The texts in one column of the rows that show."""
    return page.locator(f"#{table} tbody tr:visible > :nth-child({at})").all_inner_texts()


def card(page, name):
    return page.locator(".cards > div", has=page.get_by_text(name, exact=True))
