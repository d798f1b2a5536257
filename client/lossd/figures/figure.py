"""A drawing with its words, as a part of a page or as a file."""

import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Literal

from lossd.errors import InvalidInput, brief
from lossd.figures.canvas import Canvas, element, text_element

# Left and right of a drawing that stretches. figures.css has the same under these names.
_MARGINS = {"axes": (48, 20), "named": (172, 64), "flush": (0, 0)}
_FILE_WIDTH = 680
_PADDING = 20
_LINE = 18
_WIDE = 600  # from here on a drawing scrolls on a phone, since it could not shrink legibly


@cache
def stylesheet() -> str:
    return files(__package__).joinpath("figures.css").read_text(encoding="utf-8")


@dataclass(frozen=True, repr=False)
class Figure:
    """Without a `width`, the drawing stretches to the room that it gets, and its text does not."""

    title: str
    caption: str
    canvas: Canvas | None = None  # None where there is nothing to draw; the caption says why
    height: float = 0
    width: float | None = None
    margins: Literal["axes", "named", "flush"] = "axes"
    legend: Sequence[tuple[str, str]] = ()  # a style, and what it stands for

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .svg or .html file that needs nothing else."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".html"):
            raise InvalidInput(f"A figure is saved as .svg or .html, not as {brief(suffix)}.")
        head = f'<!doctype html><meta charset="utf-8">{text_element("title", self.title)}'
        text = self.svg() if suffix == ".svg" else head + self._repr_html_()
        Path(path).write_text(text, encoding="utf-8")

    def html(self) -> str:
        """For a page that has the `stylesheet`."""
        words = text_element("h2", self.title) + text_element("p", self.caption)
        keys = "".join(text_element("li", text, class_=style) for style, text in self.legend)
        parts = element("figcaption", words) + (keys and element("ul", keys, class_="legend"))
        # A notebook would typeset what lies between two dollar signs, unless told not to.
        style = "lossd-figure tex2jax_ignore mathjax_ignore"
        return element("figure", parts + self._drawing(), class_=style)

    def svg(self) -> str:
        """A whole SVG document."""
        width = max((self.width or 0) + 2 * _PADDING, _FILE_WIDTH)
        words, y = Canvas(), _PADDING + 14
        words.text(self.title, _PADDING, y, "heading")
        for line in textwrap.wrap(self.caption, int(width / 6.8)):
            words.text(line, _PADDING, y := y + _LINE)
        for style, text in self.legend:
            words.rect(_PADDING, (y := y + _LINE) - 5, 10, 10, style)
            words.text(text, _PADDING + 16, y)
        left, right = (0, 0) if self.width else _MARGINS[self.margins]
        box = {"x": _PADDING + left, "y": y + _LINE, "width": width - 2 * _PADDING - left - right}
        parts = [
            text_element("title", self.title),
            text_element("style", stylesheet()),
            element("rect", width="100%", height="100%", fill="white"),
            str(words),
            element("svg", str(self.canvas or ""), height=self.height, overflow="visible", **box),
        ]
        size = {"width": width, "height": y + _LINE + self.height + _PADDING}
        namespace = "http://www.w3.org/2000/svg"
        return element("svg", "".join(parts), xmlns=namespace, class_="lossd-figure", **size)

    def _drawing(self) -> str:
        if self.canvas is None:
            return ""
        size: dict[str, object] = {"width": "100%", "height": self.height}
        frame: str = self.margins
        if self.width:
            size = {"width": self.width, "viewBox": f"0 0 {self.width:g} {self.height:g}"}
            frame = "fixed wide" if self.width > _WIDE else "fixed"
        drawing = element("svg", str(self.canvas), role="group", aria_label=self.title, **size)
        return element("div", drawing, class_=frame)

    def _repr_html_(self) -> str:
        return element("style", stylesheet()) + self.html()

    def __repr__(self) -> str:
        return f"<Figure {self.title!r}>"
