"""The JavaScript and CSS in static/, as the widget and the saved page both take them."""

from __future__ import annotations

import re
from importlib.resources import files

#: In the order of their imports.
_SHARED_MODULES = ("dom.js", "graph.js", "lesson.js", "chart.js", "view.js")
_IMPORT = re.compile(r"^import .*;\n", re.MULTILINE)


def asset(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def script(entry: str) -> str:
    """One module that holds `entry` and all it imports, since neither host can fetch files."""
    return "\n".join(_IMPORT.sub("", asset(name)) for name in (*_SHARED_MODULES, entry))
