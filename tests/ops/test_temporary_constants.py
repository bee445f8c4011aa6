"""A trace does not depend on where Python happens to put an array."""

import numpy as np

import mirrorgrad as mg
from mirrorgrad.ir.op import CONST


def constants_in(make):
    def f(x):
        for _ in range(20):
            x = x + make()
        return x

    program = mg.trace(f, np.ones(3))
    return sum(node.op is CONST for node in program[program.entry].nodes)


def test_a_new_array_at_a_dead_ones_address_is_a_constant_of_its_own():
    same = np.ones(3)
    assert (constants_in(lambda: np.ones(3)), constants_in(lambda: same)) == (20, 1)
