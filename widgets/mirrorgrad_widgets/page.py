"""A view as one HTML file, which needs no kernel and no network."""

from __future__ import annotations

import json
from collections.abc import Mapping
from html import escape
from string import Template
from typing import Any

from mirrorgrad_widgets.assets import asset, script


def write_page(title: str, note: str, state: Mapping[str, Any]) -> str:
    # With no "<" left in it, nothing in the data can close its script element.
    data = json.dumps(state, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Template(asset("page.html")).substitute(
        title=escape(title),
        note=escape(note),
        css=asset("view.css") + asset("page.css"),
        state=data,
        script=script("page.js"),
    )
