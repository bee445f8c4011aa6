"""Nodes keep the user's variable names and lines."""

import numpy as np

import mirrorgrad as mg

WEIGHTS = np.array([1.0, 2.0])


def nodes_by_name(f, *args):
    program = mg.trace(f, *args)
    return {node.names[0]: node for node in program[program.entry].nodes if node.names[0]}


def ops_by_name(f, *args):
    return {name: node.op.name for name, node in nodes_by_name(f, *args).items()}


def survey(x1, x2):
    v1 = np.log(x1)
    v2 = x1 * x2
    y = v1 + v2 - np.sin(x2)
    return y


def test_each_variable_names_its_node_even_the_last():
    assert ops_by_name(survey, 2.0, 5.0) == {
        "x1": "param", "x2": "param", "v1": "log", "v2": "multiply", "y": "subtract",
    }  # fmt: skip


def test_each_node_has_its_file_line_and_source():
    nodes, first = nodes_by_name(survey, 2.0, 5.0), survey.__code__.co_firstlineno
    assert [nodes[name].origin.line - first for name in ("x1", "v1", "v2", "y")] == [0, 1, 2, 3]
    assert nodes["v2"].origin.file == __file__
    assert nodes["v2"].origin.source == "v2 = x1 * x2"


def test_a_helpers_variables_are_named_and_blamed_on_its_lines():
    def squash(z):
        e = np.exp(-z)
        return 1 / (1 + e)

    def f(x):
        scaled = x * 2
        h = squash(scaled)
        loss = h**2
        return loss

    assert ops_by_name(f, 1.0) == {
        "x": "param", "scaled": "multiply", "e": "exp", "h": "divide", "loss": "power",
    }  # fmt: skip
    assert nodes_by_name(f, 1.0)["h"].origin.source == "return 1 / (1 + e)"


def test_a_variable_that_is_assigned_again_names_each_value():
    def f(h):
        for _ in range(2):
            h = np.tanh(h)
        h += 1
        return h

    program = mg.trace(f, np.ones(2))
    named = [node.op.name for node in program["f"].nodes if node.names == ("h",)]
    assert named == ["param", "tanh", "tanh", "add"]


def test_a_second_name_does_not_replace_the_first():
    def f(x):
        first = np.sin(x)
        second = first
        return np.cos(second)

    assert ops_by_name(f, 1.0) == {"x": "param", "first": "sin"}


def test_plain_arrays_are_named_too():
    def f(x):
        offset = np.array([3.0, 4.0])
        return x * WEIGHTS + offset

    assert ops_by_name(f, np.ones(2)) == {"x": "param", "WEIGHTS": "const", "offset": "const"}


def test_names_survive_comprehensions_and_closures():
    def f(x):
        shifted = x + 1
        rows = [np.sin(row) * shifted[0] for row in shifted]
        total = (lambda: rows[0] - rows[1])()
        return total

    names = ops_by_name(f, np.ones(2))
    assert (names["shifted"], names["total"]) == ("add", "subtract")


def test_reading_the_names_leaves_the_variables_alone():
    def f(x):
        count = 0

        def step(y):
            nonlocal count
            count += 1
            return y * 2

        for _ in range(3):
            x = step(x)
        return x * count

    assert mg.grad(f)(1.0) == 24.0
