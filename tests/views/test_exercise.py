"""Grading an exercise in Python."""

import json
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import mirrorgrad as mg
import mirrorgrad.nn.functional as F
from mirrorgrad import nn, passes
from views.examples import baydin, power, text
from views.exercises import D_H, MINUS_A_HALF, ONE_TO_FOUR, UNREADABLE, B, W, X, chain, layer


@pytest.fixture(scope="module")
def scalars():
    return mg.exercise(baydin, 2, 5)


@pytest.fixture(scope="module")
def arrays():
    return mg.exercise(layer, X, W, B)


def hint(exercise, **answers):
    """The message of the one error in these answers."""
    report = exercise.check(answers)
    [finding] = [each for each in report.findings if each.severity == "error"]
    assert not report.ok and finding.kind == "wrong_answer" and finding.name in answers
    return finding.message


def test_some_right_answers_are_ok_unless_all_are_required(scalars):
    given = {"x1": 5.5, "x2_adjoint": 1.716, "d_v1": 1}
    report = scalars.check(given)
    assert isinstance(report, mg.Report) and report.ok and report.findings == []
    assert report.score == 3 / 7 and report.unanswered == ["y", "v4", "v3", "v2"]
    assert "Not answered: y, v4, v3 and v2" in repr(report)
    assert json.loads(report.to_json())["verdicts"]["x2"] == "right"
    strict = scalars.check(given, require_all=True)
    assert not strict.ok and [finding.name for finding in strict.findings] == report.unanswered
    assert scalars.check(given | {"y": 1, "v4": 1, "v3": -1, "v2": 1}, require_all=True).ok


def test_a_hint_fits_the_slip_and_keeps_the_number_back(scalars):
    assert "through v1 = log(x1) is missing" in hint(scalars, x1=5)
    assert "through v2 = x1 * x2 is missing" in hint(scalars, x1=0.5)
    assert "sign of what comes back through v3 = sin(x2)" in hint(scalars, x2=2.284)
    assert "forward value" in hint(scalars, v2=10)
    assert "other factor" in hint(scalars, x1=2.5)
    assert "starts here" in hint(scalars, y=7)
    assert not any("5.5" in hint(scalars, x1=wrong) for wrong in (5, -5.5, 0, 5.4, 99, [5.5]))
    assert "one of the uses" in hint(mg.exercise(lambda x: x * x, 3.0), x=3)

    deep = mg.exercise(chain, 0.5, 2.0)
    assert "upstream factor is missing" in hint(deep, p=np.cos(1))
    assert "passed d_s on as it is" in hint(deep, p=3)
    assert "You added" in hint(deep, p=3 + np.cos(1))
    assert "value of s = sin(p)" in hint(deep, p=3 * np.sin(1))
    assert "at p, and not at s" in hint(deep, p=3 * np.cos(np.sin(1)))


def test_hints_on_arrays(arrays):
    assert arrays.check({"H": D_H, "X": D_H @ W.T, "W": X.T @ D_H, "b": D_H.sum(0)}).ok
    assert "is the transpose" in hint(arrays, W=(X.T @ D_H).T)
    assert "transposes and the order" in hint(arrays, X=D_H @ W)
    assert "transposes and the order" in hint(arrays, W=D_H @ X.T)
    assert "element by element" in hint(arrays, X=D_H * W)
    assert "Sum over the broadcast axes" in hint(arrays, b=D_H)
    assert "wrong axis" in hint(arrays, b=D_H.sum(1))
    assert "a mean" in hint(arrays, b=D_H.mean(0))
    assert "only one copy" in hint(arrays, b=D_H[0])
    assert "exponent" in hint(arrays, A=D_H / 2)
    assert "1 of the 4 elements is off, starting at [1, 0]" in hint(arrays, H=[[0, 12], [2, 26]])
    assert "this is a vector of 4" in hint(arrays, H=D_H.ravel())
    assert "decimals with a point" in hint(arrays, b="9,0 38,0")
    assert "transpose" in hint(mg.exercise(np.sum, np.ones((2, 3))), a=np.ones((3, 2)))
    assert "gate" in hint(mg.exercise(lambda x: 2 * F.relu(x).sum(), B), x=[2, 2])
    assert "number of elements" in hint(mg.exercise(lambda x: 3 * x.mean(), B), x=[3, 3])
    assert "more than once" in hint(mg.exercise(lambda x: x[[0, 0]].sum(), B), x=[1, 0])


def test_what_follows_from_a_slip_is_a_note(scalars, arrays):
    report = scalars.check({"x1": 11, "v2": 2, "v4": 2, "x2": 1.716})
    found = [(finding.name, finding.severity) for finding in report.findings]
    assert found == [("v4", "error"), ("v2", "note"), ("x1", "note")]
    assert "follows rightly from your d_v4" in report.findings[1].message
    assert not report.ok and report.verdicts["x2"] == "right"

    # A second slip is an error of its own, and is recognised from the student's numbers.
    second = scalars.check({"v4": 2, "x1": 10}).findings[1]
    assert second.severity == "error" and "log(x1) is missing" in second.message
    assert arrays.check({"H": D_H.T, "W": X.T @ D_H.T}).verdicts["W"] == "follows"


def test_hand_arithmetic_is_good_enough(scalars):
    def passes_for(slope, answer, **options):
        return mg.exercise(lambda x: slope * x, 3.0, **options).check({"x": answer}).ok

    assert [scalars.check({"x2": x}).ok for x in (1.716, 1.72, 1.7, 2)] == [
        True,
        True,
        False,
        False,
    ]
    assert "more digits" in hint(scalars, x2=1.7)
    assert passes_for(-0.1966, -0.2) and not passes_for(-0.1966, -0.2, tolerance=0.01)
    assert not passes_for(0.004, 0) and not passes_for(1e-30, 0) and not passes_for(0.1, 0.104)
    assert passes_for(1.7163, 1.6, tolerance=0.1) and not passes_for(1.7163, 1.716, tolerance=1e-6)
    assert mg.exercise(lambda x: np.sin(2 * x), np.pi / 4).check({"x": 0}).ok
    assert "so is a common slip" in hint(mg.exercise(lambda x: 500 * x + x, 3.0), x=500)
    with pytest.raises(mg.MirrorgradError, match="tolerance"):
        mg.exercise(baydin, 2, 5, tolerance=float("nan"))


def test_rounding_is_carried_on_as_in_the_cs231n_notes():
    def neuron(w0, x0, w1, x1, w2):
        z = w0 * x0 + w1 * x1 + w2
        return 1 / (1 + np.exp(-z))

    exercise = mg.exercise(neuron, 2, -1, -3, -2, -3)
    assert exercise.check({"w0": -0.20, "w1": -0.39, "w2": 0.20, "x0": 0.39, "x1": -0.59}).ok
    assert exercise.check({"z": 0.20, "x1": -0.60}).ok and not exercise.check({"x1": -0.60}).ok


def test_the_ways_of_writing_a_number_or_a_matrix():
    half = mg.exercise(lambda x: -x / 2, 1.0, tolerance=0)
    forms = [*MINUS_A_HALF, Fraction(-1, 2), Decimal("-0.5"), np.float32(-0.5), np.array(-0.5)]
    assert [form for form in forms if not half.check({"x": form}).ok] == []
    matrix = mg.exercise(lambda x: np.sum(x * np.array([[1, 2], [3, 4]])), X, tolerance=0)
    assert [form for form in ONE_TO_FOUR if not matrix.check({"x": form}).ok] == []


def test_a_bad_answer_gets_a_hint(scalars):
    endless = []
    endless.append(endless)
    objects = [
        (None, "no answer"), (float("nan"), "NaN"), (10**400, "too large"), (True, "not a number"),
        (1j, "not a number"), ({"a": 1}, "not a number"), (print, "not a number"),
        ([1, [2, 3]], "rows differ"), (np.zeros((999, 999)), "too long"), (endless, "too long"),
        ([1, None], "not a number"), ([5.5, 1], "vector of 2"), (1e308, "each use"),
    ]  # fmt: skip
    for given, expected in [*UNREADABLE.items(), *objects]:
        assert expected in hint(scalars, x1=given)
    assert "<img" not in scalars.check({"x1": "<img src=x>"})._repr_html_()
    assert "names are y, v4, v3, v2, v1, x1, x2" in hint(scalars, x3=1)
    assert "two answers" in hint(scalars, x1=5.5, d_x1=5)
    with pytest.raises(mg.MirrorgradError, match="give a dict"):
        scalars.check([5.5, 1.716])


def test_a_value_without_influence_has_the_adjoint_zero():
    def cut(w, b):
        a = 2 * w
        return (mg.stop_gradient(a) + b) ** 2

    exercise = mg.exercise(cut, 1.0, 2.0)
    assert "w" in exercise.names and "a" not in exercise.names
    assert exercise.check({"w": 0, "a": 0, "b": 8}).ok
    assert "Look for a path" in hint(exercise, w=16) and "Look for a path" in hint(exercise, a=8)


def test_a_convention_is_told():
    assert "A tie shares" in hint(mg.exercise(lambda x: np.maximum(x, 0), 0.0), x=0)
    assert "taken to be 0" in hint(mg.exercise(lambda x: abs(x), 0.0), x=1)


@mg.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))


def through_a_reference(x):
    cell = mg.ref(x)
    cell.write(cell.read() * x)
    return cell.read()


INNER = {
    "recursion": lambda x: power(x, 3),
    "cond": lambda x: mg.cond(x > 0, lambda: x * x, lambda: -x),
    "scan": lambda x: sum(map(np.sum, mg.scan(lambda h, u: (h * x + u, h * h), x, B))),
    "while": lambda x: mg.while_loop(lambda v: v < 10, lambda v: v * x, x),
    "guard": lambda x: x**3 if x > 0 else x,
    "checkpoint": mg.checkpoint(lambda x: np.exp(x) * x),
    "reference": through_a_reference,
}


@pytest.mark.parametrize("construct", INNER)
def test_control_flow_is_graded_and_followed_through(construct):
    def f(x):
        y = 3 * INNER[construct](x)
        return y

    exercise, right = mg.exercise(f, 1.5), mg.grad(f)(1.5)
    assert exercise.check({"x": right}).ok and not exercise.check({"x": 2 * right}).ok
    assert exercise.check({"y": 2, "x": 2 * right}).verdicts["x"] == "follows"


def test_a_rule_that_is_not_linear_is_graded_but_not_followed_through():
    exercise = mg.exercise(lambda x: 5 * clipped(x), 1.0)
    assert exercise.check({"x": 1}).ok and "its own rule" in hint(exercise, x=5)
    assert exercise.check({"out": 2, "x": 2}).verdicts["x"] == "wrong"


def test_a_module_asks_for_its_parameters_and_not_its_input():
    exercise = mg.exercise(nn.Linear(2, 1), X.astype("float32"))
    assert exercise.check({"weight": [[4, 7]], "bias": 2}).ok
    assert "asks for no adjoint" in hint(exercise, x=np.zeros((2, 2)))


def test_what_cannot_be_set_is_refused():
    merged = passes.simplify(passes.gradient(mg.trace(lambda x, y: (x * y + x) * x, 1.0, 2.0)))
    for message, *call in [
        ("9,801 elements", np.sum, np.ones((99, 99))),
        ("at most 80", lambda x: sum([x] * 200), 1.0),
        ("NaN or inf", np.sqrt, 0.0),
        ("needs numbers", baydin),
        ("no gradient", lambda x: 3.0, 1.0),
        ("tape", mg.grad(lambda x: power(x, 2)), 2.0),
        ("removed or merged", merged, 1.0, 2.0),
    ]:
        with pytest.raises(mg.MirrorgradError, match=message):
            mg.exercise(*call)


def test_nothing_on_show_gives_an_answer_away(scalars):
    shown = text(scalars.picture) + repr(scalars) + scalars.check({"x1": 5})._repr_html_()
    assert "d_x2 = ?" in shown and "0.6931" in shown
    assert not any(secret in shown for secret in ("5.5", "1.716", "cos", "<img"))


def test_check_grades_what_was_entered():
    exercise = mg.exercise(layer, X, W, B)
    exercise.answers, exercise.revealed = {"d_H": D_H, "L": 1}, ["b"]
    report = exercise.check()
    assert report.ok and report.score == 2 / 8 and report.verdicts["b"] == "revealed"
    assert exercise.check({}).score == 0
    with pytest.raises(mg.MirrorgradError, match="Its names are"):
        exercise.answers = {"q": 1}
