"""The examples in the manual run, and their assertions hold."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["differentiation.md", "control-flow.md"])
def test_the_examples_hold(page):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert len(blocks) > 1
    exec(compile("\n".join(blocks), page, "exec"), {"__name__": "manual"})
