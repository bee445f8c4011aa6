"""The manual's page on models."""

import re
from pathlib import Path

import mirrorgrad as mg

PAGE = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")


def test_it_names_all_that_is_public():
    public = [*mg.nn.__all__, *mg.nn.functional.__all__, *mg.nn.init.__all__, *mg.optim.__all__]
    assert [name for name in public if not re.search(rf"\b{name}\b", PAGE)] == []
