"""Optional libraries that give independent answers."""

import importlib
import os

import pytest


def require(name):
    """The module. Without it a user's test run skips, and CI fails."""
    if os.environ.get("CI"):
        return importlib.import_module(name)
    return pytest.importorskip(name, reason=f"{name} is in the optional extra 'peers'")
