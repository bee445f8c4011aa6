"""Optional libraries that give independent answers."""

import importlib
import os
import shutil

import pytest


def require(name):
    """The module. Without it a user's test run skips, and CI fails."""
    if os.environ.get("CI"):
        return importlib.import_module(name)
    return pytest.importorskip(name, reason=f"{name} is in the optional extra 'peers'")


def require_program(name):
    """The same for a program on the PATH."""
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
