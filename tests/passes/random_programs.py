"""Random programs as Python text, which run both on Mirrorgrad and on plain Python.

The plain run takes complex numbers, so it gives derivatives to full precision by the complex step,
and shares no code with the passes.
"""

import itertools
import random
from types import SimpleNamespace

import numpy as np

import mirrorgrad as mg

STRAIGHT = ("arithmetic",)
STATIC = ("arithmetic", "call", "scan", "ref", "counted", "passed")
PURE = (
    *(kind for kind in STATIC if kind != "ref"),
    "cond",
    "loop",
    "recursion",
    "checkpoint",
    "rule",
)
EVERYTHING = (*PURE, "ref", "ref")

# A name begins with its kind: s for a scalar, v for a vector, r for a reference to a scalar,
# and p for poison: a scalar with an infinite slope, which is passed about but never matters.
FORMULAS = {
    "s": ["np.sin({s})", "np.sin({s} * {s})", "{s} + {s}", "{s} * 1.0 - 0.3", "np.mean({v} * {v})",
          "{s} / (2.0 + np.cos({s}))", "np.sin({v} @ {v})", "0.7", "{v}[0] * np.cos({s})"],
    "v": ["np.sin({v} * {s})", "{v} + {s}", "np.cos({v}) * {v}", "{v} - {v}[::-1] * 0.5", "-{v}"],
    "p": ["np.sqrt(0.0 * {s})", "np.sqrt({p} * {s} * 0.0)"],
}  # fmt: skip


class Writer:
    def __init__(self, seed, kinds):
        self.random, self.kinds = random.Random(seed), kinds
        self.lines, self.numbers = [], itertools.count()

    def say(self, depth, line):
        self.lines.append("    " * depth + line)

    def new(self, kinds):
        return [f"{kind}{next(self.numbers)}" for kind in kinds]

    def pick(self, scope, kinds):
        """Later names are likelier, so that most of a program matters."""
        options = [[name for name in scope if name[0] == kind] for kind in kinds]
        return [self.random.choices(o, [1 + at**2 for at in range(len(o))])[0] for o in options]

    def shapes(self, least=1):
        return self.random.choices("sv", k=self.random.randint(least, 2)) + ["p"] * (
            self.random.random() < 0.4
        )

    def formula(self, scope, kind):
        first, *rest = self.random.choice(FORMULAS[kind]).split("{")
        return first + "".join(self.pick(scope, part[0])[0] + part[2:] for part in rest)

    def block(self, depth, scope, count):
        scope = list(scope)
        for _ in range(count):
            kind = self.random.choice(self.kinds if depth < 4 else STRAIGHT)
            scope += getattr(self, kind)(depth, scope)
        return scope

    def define(self, depth, scope, params, results, header="{}", returns="{}"):
        (name,) = self.new("f")
        self.say(depth, f"def {name}({header.format(listed(params))}):")
        inner = self.block(depth + 1, scope + params, self.random.randint(0, 2))
        if any(name[0] == "r" for name in inner) and self.random.random() < 0.5:
            inner += self.ref(depth + 1, inner)
        returned = [
            self.formula(inner, kind) if self.random.random() < 0.6 else self.pick(inner, kind)[0]
            for kind in results
        ]
        self.say(depth + 1, "return " + returns.format(f"({listed(returned)})"))
        return name

    def assign(self, depth, kinds, expression):
        names = self.new(kinds)
        self.say(depth, f"{listed(names)} = {expression}")
        return names

    def arithmetic(self, depth, scope):
        kind = self.random.choice("sv")
        return self.assign(depth, kind, self.formula(scope, kind) + ",")

    def ref(self, depth, scope):
        if not any(name[0] == "r" for name in scope) or self.random.random() < 0.2:
            return self.assign(depth, "r", f"m.ref({self.formula(scope, 's')}),")
        (cell,) = self.pick(scope, "r")
        self.say(depth, f"{cell}.write(np.sin({cell}.read()) * ({self.formula(scope, 's')}))")
        return self.assign(depth, "s", f"{self.pick(scope, 'r')[0]}.read(),")

    def call(self, depth, scope, wrapper="function"):
        takes, gives = self.shapes(0), self.shapes()
        takes += ["r"] * (any(name[0] == "r" for name in scope) and self.random.random() < 0.5)
        name = self.define(depth, scope, self.new(takes), gives)
        return self.assign(depth, gives, f"m.{wrapper}({name})({listed(self.pick(scope, takes))})")

    def checkpoint(self, depth, scope):
        return self.call(depth, scope, "checkpoint")

    def passed(self, depth, scope):
        name = self.define(depth, scope, self.new("s"), "s")
        twice = "m.function(lambda g, s: g(*g(s)))"
        return self.assign(depth, "s", f"{twice}({name}, {self.pick(scope, 's')[0]})")

    def rule(self, depth, scope):
        return self.assign(depth, "v", f"m.wave({listed(self.pick(scope, 'sv'))}),")

    def cond(self, depth, scope):
        takes, gives = self.shapes(0), self.shapes()
        true, false = (self.define(depth, scope, self.new(takes), gives) for _ in "tf")
        test = self.random.choice([f"m.real({self.pick(scope, 's')[0]}) > 0.4321", "n > 1", "True"])
        operands = listed(self.pick(scope, takes))
        return self.assign(depth, gives, f"m.cond({test}, {true}, {false}, {operands})")

    def scan(self, depth, scope):
        carry, walks = self.shapes(0), self.random.random() < 0.7
        step = self.define(depth, scope, self.new([*carry, "s"]), [*carry, "s"])
        row = "x" if walks else "0.2"
        body = f"lambda c, x: (lambda out: (out[:-1], out[-1]))({step}(*c, {row}))"
        xs = self.pick(scope, "v")[0] if walks else f"None, {self.random.randint(0, 2)}"
        reverse = self.random.random() < 0.4
        names, (ys,) = self.new(carry), self.new("v" if walks else "y")
        start = listed(self.pick(scope, carry))
        self.say(
            depth, f"({listed(names)}), {ys} = m.scan({body}, ({start}), {xs}, reverse={reverse})"
        )
        return names + ([ys] if walks else self.assign(depth, "s", f"np.sum({ys}),"))

    def loop(self, depth, scope, steps="n"):
        carry = self.shapes()
        step = self.define(depth, scope, self.new(carry), carry)
        test, body = f"lambda c: c[0] < {steps}", f"lambda c: (c[0] + 1, *{step}(*c[1:]))"
        start = listed(self.pick(scope, carry))
        return self.assign(depth, carry, f"m.while_loop({test}, {body}, (0, {start}))[1:]")

    def counted(self, depth, scope):
        return self.loop(depth, scope, self.random.randint(0, 2))

    def recursion(self, depth, scope):
        kinds, (name,) = self.shapes(), self.new("f")
        step = self.define(depth, scope, self.new(kinds), kinds)
        deeper = self.random.choice([f"{step}(*{name}(k - 1, *c))", f"{name}(k - 1, *{step}(*c))"])
        self.say(
            depth, f"{name} = m.function(lambda k, *c: m.cond(k > 0, lambda: {deeper}, lambda: c))"
        )
        return self.assign(depth, kinds, f"{name}(n, {listed(self.pick(scope, kinds))})")


def listed(names):
    return "".join(f"{name}, " for name in names).rstrip()


def source(seed, kinds):
    """The text of `f(s, v, n)`: a scalar, from a scalar, a vector and a number of steps."""
    writer = Writer(seed, kinds)
    writer.say(0, "def f(s, v, n):")
    writer.say(1, "p = np.sqrt(0.0 * s)")
    scope = writer.block(
        1, ["s", "v", "p"], writer.random.randint(2, 8 if kinds == STRAIGHT else 4)
    )
    terms = {"s": "np.sin({})", "v": "np.sum(np.sin({}) * v)", "r": "{}.read()"}
    kept = [name for name in scope[1:] if name[0] != "p" and writer.random.random() < 0.8]
    writer.say(1, "return " + " + ".join(["0.1 * s", *(terms[n[0]].format(n) for n in kept)]))
    return "\n".join(writer.lines)


def _wave(s, v):
    return np.sin(s * v)


def _scan(body, carry, xs, length=None, reverse=False):
    ys = [None] * (len(xs) if length is None else length)
    for at in range(len(ys))[:: -1 if reverse else 1]:
        carry, ys[at] = body(carry, None if xs is None else xs[at])
    return carry, np.array(ys)


def _while_loop(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


def _ref(value):
    cell = [value]
    return SimpleNamespace(read=lambda: cell[0], write=lambda new: cell.__setitem__(0, new))


PLAIN = SimpleNamespace(
    cond=lambda test, true, false, *args: (true if test else false)(*args), scan=_scan, ref=_ref,
    while_loop=_while_loop, function=lambda f: f, checkpoint=lambda f: f, wave=_wave, real=np.real,
)  # fmt: skip

wave = mg.custom_vjp(_wave)
wave.defvjp(
    lambda s, v: (wave(s, v), (s, v, np.cos(s * v))),
    lambda saved, g: (np.sum(g * saved[2] * saved[1]), g * saved[2] * saved[0]),
)
TRACED = SimpleNamespace(
    cond=mg.cond, scan=mg.scan, ref=mg.ref, while_loop=mg.while_loop, function=mg.function,
    checkpoint=mg.checkpoint, wave=wave, real=lambda x: x,
)  # fmt: skip


class Case:
    """One program, its arguments, and what plain Python says of it."""

    def __init__(self, seed, kinds, order=1):
        self.text = source(seed, kinds)
        if order > 1 and "checkpoint" in self.text:
            # A checkpoint saves even unused arguments, and all that is saved gets an adjoint.
            self.text = self.text.replace("np.sqrt", "np.sin")
        self.f, self.plain = self._built(TRACED), self._built(PLAIN)
        rng = np.random.default_rng(seed)
        self.point, self.direction = rng.uniform(-1, 1, (2, 4))
        self.steps = int(rng.choice([0, 1, 2, 2]))
        self.args = self.point[0], self.point[1:], self.steps

    def _built(self, library):
        names = {"np": np, "m": library}
        exec(self.text, names)
        return names["f"]

    def value(self, point):
        return self.plain(point[0], point[1:], self.steps)

    def gradient(self, point):
        return np.array([self.value(point + 1e-30j * e).imag * 1e30 for e in np.eye(len(point))])

    def curvature(self):
        """The Hessian times `direction`."""
        step = 1e-6 * self.direction
        return (self.gradient(self.point + step) - self.gradient(self.point - step)) / 2e-6
