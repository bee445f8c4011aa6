"""Checking that an error is one of ours, and points to the line that caused it."""

from contextlib import contextmanager
from pathlib import Path

import pytest

import mirrorgrad as mg


@contextmanager
def refused(match, line=""):
    """The block raises an error that says `match`, gives a remedy, and quotes a test's `line`."""
    with pytest.raises(mg.MirrorgradError, match=match) as caught:
        yield
    error = caught.value
    assert error.fix
    assert Path(error.origin.file).name.startswith("test_")
    assert line in error.origin.source


def ops_of(program):
    return [op for function in program.values() for _, op in function.graph.nodes(data="op")]
