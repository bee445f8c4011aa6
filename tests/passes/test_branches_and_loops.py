"""cond, scan, while_loop and references, against closed forms."""

import signal
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mirrorgrad as mg
from mirrorgrad import nn, passes
from mirrorgrad.ir import builder
from passes.blame import ops_of, refused

MODES = pytest.mark.parametrize("mode", ["first_order", "higher_order"])
XS = np.array([0.5, -1.5, 2.0, 0.25])


def gradients(f, *args, mode="first_order", executor="interpreter"):
    program = passes.verify(passes.gradient(mg.trace(f, *args), mode=mode))
    return mg.run(program, *args, executor=executor)[1]


def newton(a):
    return mg.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)


@MODES
def test_newtons_square_root(mode, executor):
    assert_allclose(gradients(newton, 2.0, mode=mode, executor=executor), [0.5 / np.sqrt(2)])


def test_newtons_square_root_forward_and_twice():
    assert_allclose(mg.jvp(newton, (2.0,), (1.0,)), [np.sqrt(2), 0.5 / np.sqrt(2)])
    assert_allclose(mg.grad(mg.grad(newton))(2.0), -0.25 * 2**-1.5)


def test_a_run_time_branch_survives_the_cure(executor):
    program = mg.trace(lambda c, x: mg.cond(c, lambda: x * x, lambda: x + x), True, 3.0)
    cured = passes.dead_code(passes.partial_eval(passes.gradient(program, mode="higher_order")))
    assert mg.run(passes.verify(cured), True, 3.0, executor=executor) == (9, (6,))
    assert mg.run(cured, False, 3.0, executor=executor) == (6, (2,))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 4])
def test_carries_that_swap_or_pass_through(executor, reverse, length):
    def step(carry, x):
        a, b, kept = carry
        return (b, a, kept), a * x * kept

    def looped(a, b, kept, xs):
        (a, b, kept), ys = mg.scan(step, (a, b, kept), xs, reverse=reverse)
        return 2 * a + 3 * b + kept + np.sum(ys * xs)

    def unrolled(a, b, kept, xs):
        total = 0.0
        for x in list(xs)[:: -1 if reverse else 1]:
            (a, b, kept), y = step((a, b, kept), x)
            total = total + y * x
        return 2 * a + 3 * b + kept + total

    args = 1.5, -0.5, 0.75, XS[:length]
    program = passes.gradient(mg.trace(looped, *args[:3], mg.TensorType(("n",))))
    value, found = mg.run(program, *args, executor=executor)
    assert_allclose(value, unrolled(*args))
    assert_allclose(np.hstack(found), np.hstack(gradients(unrolled, *args)))


def test_nested_scans_over_symbolic_sizes(executor):
    def product(matrix):
        def row(total, xs):
            return mg.scan(lambda c, x: (c * x, None), total, xs, reverse=True)[0], None

        return mg.scan(row, 1.0, matrix)[0]

    program = passes.gradient(mg.trace(product, mg.TensorType(("n", "m"))))
    for shape in [(2, 3), (3, 1), (0, 2), (2, 0)]:
        matrix = np.random.default_rng(0).uniform(0.5, 2, shape)
        _, (found,) = mg.run(program, matrix, executor=executor)
        assert_allclose(found, matrix.prod() / matrix)


def test_python_numbers_take_the_dtype_of_the_arrays():
    xs = XS.astype(np.float32)
    total, _ = mg.scan(lambda c, x: (c + x, None), 0, xs)
    assert (total, total.dtype) == (1.25, np.float32)
    assert mg.cond(False, lambda: xs[0], lambda: 1).dtype == np.float32


def test_dicts_may_list_their_keys_in_any_order():
    def f(x):
        both = mg.cond(x > 0, lambda: {"a": x, "b": 2 * x}, lambda: {"b": 3 * x, "a": 4 * x})
        last, _ = mg.scan(lambda c, _: ({"b": c["b"], "a": 10 * c["a"]}, None), both, length=1)
        return last["a"] + last["b"]

    assert (mg.grad(f)(1.0), mg.grad(f)(-1.0)) == (12, 43)


def overwritten(x):
    cell = mg.ref(np.sqrt(x))
    cell.write(x)
    return cell.read()


def never_read(x):
    mg.ref(x).write(np.sqrt(x))
    return x


@MODES
@pytest.mark.parametrize(
    "f",
    [
        lambda x: mg.function(lambda x: (x, np.sqrt(x)))(x)[0],
        lambda x: mg.function(lambda x, unused: x)(x, np.sqrt(x)),
        lambda x: mg.checkpoint(lambda x: (np.log(x), x))(x)[1],
        lambda x: mg.cond(x > 0, np.sqrt, lambda x: x, x),
        lambda x: mg.cond(x < 1, lambda: (x, np.sqrt(x)), lambda: (x, x))[0],
        lambda x: mg.scan(lambda c, _: ((c[0], np.sqrt(c[1])), np.log(c[0])), (x, x), None, 2)[0][
            0
        ],
        lambda x: mg.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, np.sqrt(c[0])), (x, x))[0],
        overwritten,
        never_read,
        lambda x: mg.function(lambda cell, unused: cell.read())(mg.ref(x), np.sqrt(x)),
    ],
)
def test_what_is_unused_sends_back_no_nan(f, mode):
    for x in (0.0, -1.0):
        assert gradients(f, x, mode=mode) == (1,)
        assert mg.jvp(f, (x,), (1.0,))[1] == 1


@MODES
def test_a_reference_written_in_a_loop_and_a_branch(mode, executor):
    def product_of_positives(xs):
        cell = mg.ref(1.0)

        def step(_, x):
            return None, mg.cond(x > 0, lambda: cell.write(cell.read() * x), lambda: None)

        mg.scan(step, None, xs)
        return cell.read()

    found = gradients(product_of_positives, XS, mode=mode, executor=executor)
    assert_allclose(found, [[0.5, 0, 0.125, 1]])


def carried(x):
    def step(carry):
        return carry[0] + 1, mg.ref(carry[1].read() * x)

    return mg.while_loop(lambda carry: carry[0] < 2, step, (0, mg.ref(x)))[1].read()


def doubly_held(x):
    outer = mg.ref(mg.ref(x))
    outer.read().write(x**3)
    return outer.read().read()


def written_by_the_test(x):
    cell = mg.ref(1.0)
    mg.while_loop(lambda n: cell.write(cell.read() * x) or n < 2, lambda n: n + 1, 0)
    return cell.read()


def returned(x):
    return mg.function(lambda: mg.ref(x**3))().read()


@pytest.mark.parametrize("cube", [carried, doubly_held, written_by_the_test, returned])
def test_references_go_wherever_values_do(cube):
    assert mg.jvp(mg.grad(cube), (2.0,), (1.0,)) == (12, 12)
    assert mg.grad(mg.grad(cube))(3.0) == 18
    program = passes.dead_code(passes.partial_eval(passes.gradient(mg.trace(cube, 1.0))))
    assert mg.run(program, 3.0) == (27, (27,))
    assert "ref_create" not in ops_of(program)


def test_references_at_the_edge_of_a_trace():
    cell = mg.ref(1.0)
    scaled = mg.jit(lambda x: x * cell.read())
    assert scaled(2.0) == 2
    cell.write(5.0)
    assert scaled(2.0) == 10
    with refused("made outside"):
        mg.jit(cell.write)(1.0)
    with refused("cannot leave"):
        mg.jit(mg.ref)(1.0)


def test_two_names_for_one_reference_survive_partial_eval():
    def f(x, same):
        a, b = mg.ref(x), mg.ref(2 * x)
        mg.cond(same, lambda: a, lambda: b).write(x * x)
        return a.read()

    program = passes.dead_code(passes.partial_eval(passes.gradient(mg.trace(f, 3.0, True))))
    assert mg.run(program, 3.0, True) == (9, (6,))
    assert mg.run(program, 3.0, False) == (3, (1,))


def test_a_branch_cannot_change_an_outer_array_in_silence():
    def f(x):
        y = x * 1

        def clear():
            y[0] = 0.0

        mg.cond(x[0] > 0, clear, lambda: None)
        return y.sum()

    with refused("enclosing", "y[0] = 0.0"):
        mg.grad(f)(XS)


def test_a_branch_may_change_a_copy_of_an_outer_array():
    def f(x):
        def cleared():
            y = x.copy()
            y[0] = 0.0
            return y

        return mg.cond(x[0] > 0, cleared, lambda: x) @ x

    assert_allclose(mg.grad(f)(XS), [0, *(2 * XS[1:])])


@pytest.mark.parametrize(
    "twice",
    [
        lambda layer, x: mg.scan(lambda c, _: (layer(c), None), x, length=2)[0],
        lambda layer, x: mg.while_loop(
            lambda c: c[0] < 2, lambda c: (c[0] + 1, layer(c[1])), (0, x)
        )[1],
        lambda layer, x: mg.cond(True, layer, np.sin, mg.cond(False, np.sin, layer, x)),
        lambda layer, x: mg.checkpoint(layer)(mg.function(layer)(x)),
    ],
)
def test_model_state_passes_through_control_flow(twice):
    x = XS.reshape(4, 1).astype(np.float32)
    plain, traced = nn.BatchNorm1d(1), nn.BatchNorm1d(1)
    value, _ = mg.value_and_grad(lambda x: twice(traced, x)[0, 0])(x)
    assert_allclose(value, plain(plain(x))[0, 0], rtol=1e-5)
    assert_allclose(traced.running_var, plain.running_var, rtol=1e-5)


def test_backward_functions_read_well():
    def f(x):
        def square(x):
            y = x * x
            return y

        return mg.cond(x > 0, square, lambda x: x + x, x)

    program = passes.gradient(mg.trace(f, 1.0))
    assert "unpack" not in ops_of({"": program["if_false_bwd"]})
    backward = program["square_bwd"]
    assert [backward.names[param] for param in backward.params] == ["tape", "y_adjoint"]


@pytest.mark.parametrize(
    ("f", "message", "line"),
    [
        (lambda x: mg.cond(True, lambda: x, lambda: x[0]), r"f64\[4\] if true, f64 if", "mg.cond"),
        (lambda x: mg.cond(True, lambda: x, lambda: x > 0), "different types", "mg.cond"),
        (lambda x: mg.cond(True, lambda: (x, x), lambda: x), "nested like", "mg.cond"),
        (lambda x: mg.cond(True, lambda: x, lambda: (x, x)), "nested like", "mg.cond"),
        (lambda x: mg.cond(x > 0, lambda: x, lambda: x), "single truth value", "mg.cond"),
        (lambda x: mg.cond(True, x, x), "not a function", "mg.cond"),
        (lambda x: mg.while_loop(np.any, lambda c: c[1:], x), r"comes out as f64\[3\]", "while"),
        (lambda x: mg.while_loop(np.any, lambda c: (c, c), x), "nested", "while"),
        (lambda x: mg.while_loop(np.any, lambda c: None, x), "nested", "while"),
        (lambda x: mg.while_loop(lambda c: c > 0, np.sin, x), "single truth value", "while"),
        (lambda x: mg.scan(lambda c, r: (c + x, r), 0.0, x), "goes in as f64 and", "mg.scan"),
        (lambda x: mg.scan(lambda c, r: c + r, 0.0, x), "pair", "mg.scan"),
        (lambda x: mg.scan(lambda c, r: (c, r), 0.0, (x, x[1:])), "one number of steps", "mg.scan"),
        (lambda x: mg.scan(lambda c, r: (c, r), 0.0, length=-1), "-1 steps", "mg.scan"),
        (lambda x: mg.scan(lambda c, r: (c, r if r > 0 else c), 0.0, x), "not known", "mg.scan"),
        (lambda x: mg.ref(x).write(x[0]), "written to this reference", "mg.ref"),
        (lambda x: mg.grad(lambda y, r: y * r.read())(1.0, mg.ref(2.0)), "from outside", "mg.grad"),
        (lambda x: mg.jvp(mg.ref, (x,), (x,)), "returns a reference", "mg.jvp"),
        (lambda x: np.sin(mg.ref(x)), r"\.read\(\)", "mg.ref"),
    ],
)
def test_bad_control_flow(f, message, line):
    with refused(message, line):
        mg.trace(f, XS)


def test_model_state_cannot_change_in_a_loops_test():
    norm = nn.BatchNorm1d(2)
    with refused("cannot change in the cond_fn", "while_loop"):
        mg.while_loop(lambda x: norm(x).sum() > 1, np.sin, np.eye(2, dtype=np.float32))


def test_an_endless_python_loop_meets_the_node_limit(monkeypatch):
    def f(x):
        while x > 0: x = x + 1  # noqa: E701  # fmt: skip

    monkeypatch.setattr(builder, "MAX_NODES", 500)
    with refused("limit of 500 nodes", "while x > 0"):
        mg.grad(f)(1.0)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_an_endless_while_loop_can_be_interrupted_and_keeps_nothing(executor):
    def count(x, step):
        return mg.while_loop(lambda c: c[0] < 1, lambda c: c + step, x)

    start = np.zeros(1000)
    program = mg.trace(count, start, 1.0)
    mg.run(program, start, 1.0, executor=executor)  # compiles
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    tracemalloc.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
            mg.run(program, start, 0.0, executor=executor)
        assert tracemalloc.get_traced_memory()[1] < 50 * start.nbytes
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert_allclose(mg.run(program, start, 0.5, executor=executor), 1)
