"""A tape's type is opaque, so only the run can tell that text unpacks what was never packed."""

import numpy as np
import pytest

import mirrorgrad as mg

TEXT = """
def f(x: f64[2]):
    cell = ref_create(x)
    tape = pack({packed}, cell)
    first, second = unpack(tape, types=({wanted}, Ref[f64[2]]))
    value = {use}
    doubled = add(value, value)
    return doubled
"""


@pytest.mark.parametrize(
    ("packed", "wanted", "use"),
    [
        ("cell", "Ref[f64[9]]", "ref_read(first)"),
        ("x", "Ref[f64[2]]", "ref_read(first)"),
        ("cell", "f64[2]", "copy(first)"),
        ("x", "f64[9]", "copy(first)"),
    ],
)
def test_unpacking_another_type_is_refused(packed, wanted, use):
    program = mg.parse(TEXT.format(packed=packed, wanted=wanted, use=use))
    for executor in ("interpreter", "numba"):
        with pytest.raises(mg.MirrorgradError, match="does not hold"):
            mg.run(program, np.ones(2), executor=executor)
