"""NumPy's functions of numbers that C lacks, or defines otherwise."""

from __future__ import annotations

import re

_FOR_FLOATS = {
    "floor_divide": """
    {T} rest = fmod{f}(x, y);
    if (y == 0) return x / y;
    return rint{f}((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));""",
    "remainder": """
    {T} rest = fmod{f}(x, y);
    if (rest == 0) return copysign{f}(0, y);
    return (rest < 0) != (y < 0) ? rest + y : rest;""",
    "logaddexp": """
    return (x > y ? x : y) + log1p{f}(x == y ? 1 : exp{f}(-fabs{f}(x - y)));""",
    "larger": """
    return x > y || x != x ? x : y;""",
}
_FOR_INTEGERS = {
    "floor_divide": """
    if (y == 0 || y == -1) return (int64_t)((uint64_t)x * (uint64_t)y);
    return x / y - (x % y != 0 && (x < 0) != (y < 0));""",
    "remainder": """
    if (y == 0 || y == -1) return 0;
    return x % y != 0 && (x < 0) != (y < 0) ? x % y + y : x % y;""",
}
_FUNCTIONS = {
    f"{name}_{dtype}": f"static {kind} {name}_{dtype}({kind} x, {kind} y) {{"
    + body.replace("{T}", kind).replace("{f}", suffix)
    + "\n}"
    for dtype, kind, suffix, bodies in [
        ("float32", "float", "f", _FOR_FLOATS),
        ("float64", "double", "", _FOR_FLOATS),
        ("int64", "int64_t", "", _FOR_INTEGERS),
    ]
    for name, body in bodies.items()
} | {
    "whole_part": """\
/* A plain cast is undefined for NaN and for what does not fit. */
static int64_t whole_part(double x) {
    return fabs(x) < 9223372036854775808.0 ? (int64_t)x : INT64_MIN;
}"""
}


def support_for(code: str) -> list[str]:
    """Only what the code calls, since compilers warn about the rest."""
    called = set(re.findall(r"\b(\w+)\(", code))
    return [definition for name, definition in _FUNCTIONS.items() if name in called]
