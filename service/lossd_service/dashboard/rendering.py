"""The templates, and the few files that they use."""

import base64
import hashlib
from datetime import datetime
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lossd.display import counted, legible, number
from lossd.figures.figure import Figure, stylesheet
from lossd_service.dashboard import links


class Asset(NamedTuple):
    text: str
    media_type: str

    @property
    def digest(self) -> str:
        """As a content security policy spells it."""
        return base64.b64encode(hashlib.sha256(self.text.encode()).digest()).decode()


def _static(*names: str) -> str:
    folder = files(__package__) / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


ASSETS = {
    "style.css": Asset(stylesheet() + _static("style.css"), "text/css"),
    "report.js": Asset(_static("tables.js", "figures.js"), "text/javascript"),
    "site.js": Asset(_static("live.js", "forms.js"), "text/javascript"),
    "icon.svg": Asset(_static("icon.svg"), "image/svg+xml"),
}


def _drawn(figure: Figure) -> Markup:
    return Markup(figure.html())


def when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"


_TEMPLATES = Environment(
    loader=PackageLoader("lossd_service.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(counted=counted, drawn=_drawn, legible=legible, number=number, when=when)
_TEMPLATES.globals.update(
    links=links,
    assets=ASSETS,
    static={name: links.address(f"/static/{name}", v=a.digest[:10]) for name, a in ASSETS.items()},
)


def render(template: str, /, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
