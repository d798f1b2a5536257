"""SVG marks. All text and every attribute is escaped here, and nowhere else."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from html import escape
from typing import TypeAlias

from lossd.display import legible

Length: TypeAlias = float | str  # pixels, or a `share` of the width

Link: TypeAlias = Callable[..., str | None]
"""The address of what a mark stands for, from keywords such as `label` or `run`."""


def nowhere(**what: object) -> None:
    """The link of a figure that is not on a page."""


def share(fraction: float) -> str:
    return f"{100 * fraction:.2f}%"


def element(tag: str, markup: str = "", /, **attributes: object) -> str:
    """`class_` is class and `aria_label` is aria-label. Attributes that are None are left out."""
    pairs = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_value(value)}"'
        for name, value in attributes.items()
        if value is not None
    )
    return f"<{tag}{pairs}>{markup}</{tag}>"


def text_element(tag: str, text: str, /, **attributes: object) -> str:
    return element(tag, escape(text), **attributes)


def _value(value: object) -> str:
    return f"{round(value, 2):g}" if isinstance(value, float) else escape(str(value))


class Canvas:
    """Marks in the order of painting. A `style` is one or more classes of figures.css."""

    def __init__(self) -> None:
        self._marks: list[str] = []

    def __str__(self) -> str:
        return "".join(self._marks)

    def rect(
        self, x: Length, y: float, width: Length, height: float, style: str, **more: object
    ) -> None:
        self._add("rect", x=x, y=y, width=width, height=height, class_=style, **more)

    def line(self, x1: Length, y1: float, x2: Length, y2: float, style: str) -> None:
        self._add("line", x1=x1, y1=y1, x2=x2, y2=y2, class_=style)

    def dot(self, x: Length, y: float, radius: float, style: str) -> None:
        self._add("circle", cx=x, cy=y, r=radius, class_=style)

    def text(self, text: str, x: Length, y: float, style: str = "", **more: object) -> None:
        """`y` is the middle of the line."""
        self._marks.append(text_element("text", text, x=x, y=y, class_=style or None, **more))

    def path(self, points: Iterable[tuple[float, float]], style: str) -> None:
        """Through (fraction of the width, y). It has a box of its own, as points take no share."""
        corners = " ".join(f"{1000 * x:.1f},{y:.1f}" for x, y in points)
        box = {"viewBox": "0 0 1000 1000", "preserveAspectRatio": "none", "overflow": "visible"}
        line = element("polyline", points=corners, class_=style)
        self._marks.append(element("svg", line, width="100%", height=1000, **box))

    @contextmanager
    def about(self, tip: str, href: str | None = None) -> Iterator[None]:
        """The marks that are made within share a tooltip, and perhaps a link."""
        first = len(self._marks)
        yield
        marks = text_element("title", legible(tip)) + "".join(self._marks[first:])
        kind = element("a", marks, href=href) if href else element("g", marks, role="img")
        self._marks[first:] = [kind]

    def _add(self, tag: str, **attributes: object) -> None:
        self._marks.append(element(tag, **attributes))
