"""Renders the HTML pages, each one file that needs no network. Users' text is escaped."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from ptok.pictures import data_url


def inline(image: Image.Image) -> str:
    return data_url(image, 336, quality=88)


def render(page: str, **values: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters["percent"] = "{:.1%}".format
    return pages.get_template(f"{page}.html.jinja").render(**values)
