"""Functions to set as exercises, and ways in which people type their answers."""

import numpy as np

X = np.array([[1.0, 2.0], [3.0, 5.0]])
W = np.array([[2.0, -1.0], [0.5, 3.0]])
B = np.array([-4.0, 1.0])


def chain(x, w):
    p = w * x
    s = np.sin(p)
    y = 3 * s
    return y


def layer(X, W, b):
    Z = X @ W
    H = Z + b
    A = np.maximum(H, 0)
    S = A**2
    L = np.sum(S)
    return L


#: By hand, for `layer(X, W, B)`, where H is [[-1, 6], [4.5, 13]].
D_H = np.array([[0.0, 12.0], [9.0, 26.0]])

MINUS_A_HALF = [
    "-0.5", "-.5", " -0.50 ", "−0.5", "–0.5", "- 0.5", "-1/2", "1 / -2", "−1⁄2", "-5e-1", "-5E-01",
    "-0,5", "(-0.5)", "= -0.5", "\ufeff-0.5\r\n", "\xa0-0.5\u202f", "array(-0.5)", "-0.5;",
]  # fmt: skip
ONE_TO_FOUR = [
    "[[1, 2], [3, 4]]", "1 2; 3 4", "1,2;3,4", "[1 2; 3 4]", "[[1. 2.]\n [3. 4.]]",
    "((1, 2), (3, 4))", "np.array([[1, 2], [3, 4]])", "[1, 2], [3, 4]", "1 2; 3 8/2;",
    "1\t2\r\n3\t4\r\n", "[[1,2,],[3,4],]",
]  # fmt: skip
#: Each with a part of its hint, for a question whose answer is one number.
UNREADABLE = {
    "": "no answer", "  ": "no answer", "[]": "no answer", "five": "not a number",
    "2*3": "Work it out", "1 - 2": "not a number", "(1+2)/3": "not a number", "2²": "not a number",
    "1½": "not a number", "50%": "not a number", "0x10": "not a number", "1_0": "not a number",
    "٣": "not a number", "nan": "NaN", "-Infinity": "NaN", "1e999": "too large", "1/0": "infinite",
    "1,716": "1.716 or 1716", "[1, [2]]": "rows differ", "[[1": "brackets", "[1]]": "brackets",
    "1 2; 3": "rows differ", "[" * 50 + "]" * 50: "too long", "1 " * 5000: "too long",
    "__import__('os').abort()": "not a number", "<img src=x onerror=alert(1)>": "not a number",
    "{form} $& {0}": "{form}", "1,5; 2": "decimals with a point",
}  # fmt: skip
