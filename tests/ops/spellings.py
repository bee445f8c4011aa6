"""NumPy as people write it: one expression a line, on the arrays that `inputs` names."""

import functools

import numpy as np


@functools.cache
def inputs(n=3):
    """The arrays of SYMBOLIC have `n` rows."""
    rng = np.random.default_rng(n)

    def real(*shape):
        return rng.uniform(-2, 2, shape)

    return {
        "x": real(n, 4), "y": real(n, 4), "u": real(n), "T": real(n, 2, 4),
        "p": rng.uniform(0.2, 0.9, (n, 4)), "i": rng.integers(0, 4, n),
        "v": real(4), "w": real(4), "W": real(4, 2), "S": real(3, 3), "r": real(3),
        "E": real(0, 4), "s": np.float64(0.73), "z": np.array(-1.3),
        "f": real(3, 4).astype("float32"), "k": rng.integers(1, 9, (3, 4)).astype("int32"),
        "b": real(3, 4) > 0, "img": rng.integers(0, 256, (3, 4)).astype("uint8"),
        "a": 1.5, "c": -0.42, "m": 3,
    }  # fmt: skip


SYMBOLIC = ("x", "y", "u", "T", "p", "i")


def _table(text):
    lines = [line for line in text.strip().splitlines() if not line.startswith("#")]
    return [item.strip() for line in lines for item in line.split(";") if item.strip()]


#: These also work when the number of rows is only a name. `C` and `M` are plain arrays.
ANY_SIZE = _table("""
# Arithmetic
x + y; x - v; x * u[:, None]; x / p; -x; +x; abs(x); p ** y; x ** 2; x ** 3; p ** -1; p ** 0.5
2 ** x; 1 - x; 1 / p; x // p; x % p; 3 % p; divmod(x, p); divmod(2, p); np.divmod(x, 0.3)
C + x; x - C; C * x; C / p; abs(C) ** x; x + [1, 2, 3, 4]; (1, 2, 3, 4) * x; np.float64(2) * x
np.add(x, 1); np.subtract(1, x); np.multiply(x, y); np.true_divide(x, p); np.negative(x)
np.power(p, y); np.float_power(p, 2); np.square(x); np.sqrt(p); np.reciprocal(p); np.mod(x, p)
np.abs(x); np.absolute(x); np.fabs(x); np.sign(x); np.maximum(x, 0); np.minimum(0.5, x)
np.fmax(x, y); np.fmin(x, np.nan); np.heaviside(x, 0.5); np.clip(x, -1, 1); x.clip(0)
np.clip(x, None, 1); x.clip(min=-1, max=1); np.clip(x, v, 1.5); np.clip(x, a_min=0, a_max=None)
np.floor(x); np.ceil(x); np.trunc(x); np.round(x); x.round(2); np.rint(x); np.around(x * 50, -1)
np.copy(x); x.copy(); x.astype(float); x.astype(int); x.astype(bool); np.astype(x, np.int32)
x.real; x.conj(); np.deg2rad(x); np.degrees(x); np.nan_to_num(x); np.polyval([1, -2, 3], x)
np.polyval(v, u); np.add.outer(u, v); np.subtract.outer(u, u); np.multiply(x, 2, dtype=float)
# Transcendental
np.exp(x); np.exp2(x); np.expm1(x); np.log(p); np.log1p(p); np.log2(p); np.log10(p)
np.logaddexp(x, 0); np.sin(x); np.cos(x); np.tan(p); np.arcsin(p); np.acos(p); np.arctan(x)
np.arctan2(x, v); np.hypot(x, 2); np.sinh(x); np.cosh(x); np.tanh(x); np.arcsinh(x)
np.arccosh(1 + p); np.arctanh(p); special.erf(x); special.expit(x)
# Logic
x < y; x <= 0; 0 < x; x >= v; x == x; x != y; C > x; (x > 0) & (y > 0); (x > 0) | True; ~(x > 0)
(x > 0) ^ (y > 0); np.logical_and(x > 0, y); np.logical_or(x > 0, y > 0); np.logical_not(x > 0)
np.isfinite(x); np.isnan(x); np.isinf(x); (x > 0).any(); np.all(x > -1, axis=1); np.any(x, 0)
np.where(x > 0, x, 0.1 * x); np.where(x > 0, 1, 0); np.where(x > 0, v, s); np.where(C > 0, x, y)
x * (x > 0); np.isclose(x, y); np.allclose(x, x); np.array_equal(x, y)
np.select([x > 1, x < -1], [x, y], 0.5)
# Reductions
np.sum(x); x.sum(0); x.sum(axis=-1, keepdims=True); T.sum((0, -1)); np.sum(x, axis=()); x.mean()
np.mean(x, axis=0); T.mean(axis=(1, 2), keepdims=True); x.var(); np.var(x, 0, ddof=1); x.std(-1)
np.std(x, axis=0, ddof=1, keepdims=True); np.var(x, correction=1); x.max(); np.max(x, 1)
np.amax(T, (0, 2)); x.min(0, keepdims=True); np.amin(x); x.prod(); np.prod(T, axis=(0, 2))
x.cumsum(); np.cumsum(x, axis=0); x.cumprod(-1); np.cumprod(u); x.argmax(); np.argmax(x, axis=1)
x.argmin(0, keepdims=True); np.argmax(x, keepdims=True); np.ptp(x, 0); np.count_nonzero(x > 0)
np.linalg.norm(x); np.linalg.norm(x, axis=1, keepdims=True); np.linalg.norm(u, 1)
np.linalg.norm(u, np.inf); np.linalg.norm(u, 3); np.linalg.norm(x, "fro"); np.linalg.norm(x, 1)
np.linalg.norm(x, np.inf); np.linalg.norm(T, -1, axis=(2, 0)); np.average(x, 0)
np.average(x, weights=p); np.average(x, axis=1, weights=[1, 2, 3, 4]); np.add.reduce(x)
np.maximum.reduce(x, axis=1); np.add.accumulate(x); np.logaddexp.reduce(x, axis=1); np.median(x)
np.median(x, axis=0); np.median(T, -1, keepdims=True); np.nansum(np.where(x > 0, x, np.nan), 0)
np.nanmean(np.where(x > -1, x, np.nan)); (x > 0).sum(); (x > 0).mean(); (x.argmax(1) == i).mean()
# Products
x @ W; x @ v; u @ x; u @ u; x.T @ x; x @ y.T; T @ W; T @ T.mT; v @ T.mT; x @ M; M.T @ x.T
np.matmul(x, W); np.dot(x, W); x.dot(v); np.dot(u, u); np.dot(2.0, x); np.dot(x, T.mT)
np.outer(u, v); np.outer(x, C); np.inner(x, y); np.vdot(x, y); np.vecdot(x, y); np.kron(x, W)
np.kron(u, W); np.tensordot(x, y); np.tensordot(T, W, 1); np.tensordot(x, T, ([0, 1], [0, 2]))
np.tensordot(u, v, 0); np.einsum("ij,jk->ik", x, W); np.einsum("ij,ij", x, y); np.einsum("ji", x)
np.einsum("...j,j", T, v); np.einsum("ij->", x); np.einsum("bi,ij,bk->jk", x, W, y, optimize=True)
np.einsum("ii", x @ y.T); np.einsum("ii->i", x @ y.T); np.einsum("ij,ij->i", x, v[None])
np.trace(x @ y.T); (x.T @ y).trace(1); np.cross(x[:, :3], r); np.linalg.matrix_power(x @ y.T, 3)
np.linalg.matrix_power(x @ y.T, 0)
# Shapes
x.reshape(-1); x.reshape(-1, 2); x.reshape((2, -1)); np.reshape(x, (-1, 2, 2)); x.ravel()
T.reshape(T.shape[0], -1); T.reshape(*T.shape[:2], 2, 2); x.reshape(4, -1, order="F")
x.flatten(); x.flatten("F"); x.T; u.T; T.transpose(); T.transpose(1, 0, 2); T.transpose((2, 0, 1))
np.transpose(T, (-1, 0, 1)); T.swapaxes(0, -1); np.moveaxis(T, 0, -1); T[:, :1].squeeze(1)
np.moveaxis(T, (0, 1), (2, 0)); np.squeeze(x[None], 0); np.expand_dims(x, -1)
np.expand_dims(u, (0, 2)); np.atleast_2d(u); np.broadcast_to(v, x.shape); np.broadcast_arrays(x, v)
np.concatenate([x, y]); np.concatenate((x, u[:, None]), axis=-1); np.concatenate([x, M.T, y])
np.concatenate([x, v], None); np.concatenate([u, [1.0]]).mean(); np.stack([x, y], axis=-1)
np.stack([s, 2.0, u.sum()]); np.vstack([x, v]); np.hstack([u, 1.0, v]); np.hstack([x, y])
np.column_stack([u, x]); np.append(u, s); np.append(x, y, axis=0); np.split(x, 2, axis=1)
np.split(x, [1]); np.split(x.ravel(), 4); np.array_split(x, 2); np.hsplit(x, [1, 3])
np.concatenate(np.array_split(u, 2)[::-1]) + u; np.unstack(T, axis=1); np.delete(x, 1, axis=1)
np.tile(u, 2); np.tile(x, (2, 1, 2)); np.tile(v, (x.shape[0], 1)); np.repeat(x, 2)
x.repeat(2, axis=0); np.repeat(x, [1, 0, 2, 1], axis=1); np.flip(x); np.flip(T, (0, -1))
np.fliplr(x); np.flipud(x); np.rot90(x); np.rot90(T, -1, (2, 0)); np.roll(x, 1)
np.roll(x, -7, axis=0); np.roll(T, (1, 2), (0, 2)); np.pad(x, 1); np.pad(x, ((1, 0), (0, 2)))
np.pad(u, (1, 2), constant_values=s); np.pad(x, 1, constant_values=(7, 8)); np.pad(x, 2, "edge")
np.pad(u, 7, mode="reflect"); np.pad(u, (4, 6), "symmetric"); np.pad(x, 5, "wrap"); np.diff(u)
np.diff(x, 2); np.diff(x, axis=0, prepend=0); np.diff(x > 0); np.diag(u); np.diag(u, -2)
np.diag(x @ y.T); np.triu(x); np.triu(T, 1); np.tril(x, -1); np.tril(u); np.meshgrid(u, v)
np.meshgrid(u, v, r, indexing="ij"); sliding_window_view(u, 2); sliding_window_view(x, (2, 3))
# Indexing
x[0]; x[-1]; x[1, -2]; x[:, 0]; x[1:]; x[:-1]; x[:2]; x[-2:]; x[::2]; x[1::2]; x[::-1]; x[::-2]
x[:-4:2]; x[1:] - x[:-1]; x[..., None]; x[None, :, ::-1]; T[..., 1:3]; x[()]; x[[0, 0, 1]]
x[:, [3, -1]]; x[:, i]; v[i]; x[np.arange(x.shape[0], like=x), i]; T[[0, 1], :, [1, 2]]
x[:, C > 0]; x[x.shape[0] - 1]; x[: x.shape[0] // 2]; x[x.shape[0] // 2 :]; u[u.argmax()]
np.take(x, [0, 5]); x.take(i, axis=1); np.take_along_axis(x, i[:, None], axis=1); np.sort(x)
np.sort(x, axis=0); np.sort(x, None); np.argsort(u); x[u.argsort()[::-1]]; np.sort(u)[-2:]
# Creation and sizes
np.zeros_like(x, order="C"); np.zeros_like(x)
np.ones_like(x, dtype=int); np.full_like(x, 2.5); np.full_like(x, s)
np.zeros_like(x, shape=(x.shape[0], 2)); np.zeros(2, like=x); np.ones(x.shape[0], like=x)
np.full(x.shape, 2.0, like=x); np.eye(x.shape[0], like=x); np.eye(4, x.shape[0], 1, like=x)
np.identity(x.shape[0], like=x); np.arange(1, x.shape[0], 2, like=x); np.linspace(s, u, 4)
np.arange(x.shape[0], dtype=float, like=x); np.array([u, 2 * u], like=u); x / x.shape[0]
x.sum() / x.size; x / np.sqrt(x.shape[0]); x * x.shape[0] ** -0.5; x * x.shape[0] ** -1
x / (x.shape[0] - 1); 1 / x.shape[0] * x; x * (7 % x.shape[0]); x * np.size(x, 0); x * x.ndim
x.reshape(-1, x.size // x.shape[0]); np.outer(u, u).reshape(u.shape[0] ** 2); i == x.shape[0] - 1
x.shape[0] - 1 == i; x * (x.shape[0] > 3); f / x.shape[0]; x * abs(+x.shape[0] - 4)
""")

#: These need the sizes, or the values, while they are traced.
FIXED_SIZE = _table("""
# Python's own protocols
x / len(x); sum(x); sum(row @ row for row in x); [2 * each for each in u]; list(reversed(u))
[q * t for q, t in zip(u, r)]; (lambda q, t, _: q * t)(*u); max(u); min(s, 0.0); sorted(u)
u.tolist(); x * int(s * 10); v[m]; [1.0, 2.0, 3.0, s][m]; x if s > 0 else y; s * (s in v)
round(a); round(a * c, 1); s * math.floor(c); s * math.ceil(a); [s] * m; x * x.itemsize
sum(s**j for j in range(m)); np.roll(v, m); np.repeat(v, m); v[:m]; np.zeros(m) + s
np.arange(m) * s; np.arange(1, m, 0.5); s * math.exp(-m / 2); np.tensordot(x, y, m - 1); 1 << m
# Masks
x[x > 0]; x[x > 9]; x[u > 0]; x[:, v > 0]; x[b].mean(); T[T[..., 0] > 0, 1:]; np.where(x > 0)
x[np.nonzero(x > 0)]; (u > 0).nonzero(); np.flatnonzero(x > 0); np.argwhere(x > 0); C[v > 0] * s
x[np.arange(3), i]; C[i] * u; x[range(3), [0, 1, 1]]; x[[]]; x[np.ix_([0, 2], [1, 3])]
x[[True, False, True]]; x[np.uint8(1)]; v[img % 4]; np.delete(v, [0, -1]); np.delete(x, np.s_[::2])
np.diag(x); np.diag(x, 2); x.diagonal(-1); np.diagonal(T, 1, -1, 0); np.trace(x); np.trace(S, 5)
np.convolve(v, r); np.convolve(v[:2], x.ravel(), "same"); np.convolve(r, v, "valid")
np.convolve(v, w, "same"); np.convolve(v, [0.5, 0.5], mode="same"); np.stack(x, 1); np.vstack(T)
# No axes, and no elements
s + z; z[()]; z[...]; z[None]; z.T; z.sum(); np.sum(z, 0); z.max(); z.mean(); z.argmax(); z.cumsum()
z.reshape(1, 1); v[:1].reshape(()); z.ravel(); np.squeeze(z); np.tile(z, 2); np.repeat(s, 3)
np.linalg.norm(z); np.dot(s, z); np.flip(z); np.roll(z, 1); np.stack([s, z]); np.atleast_1d(s)
E + v; E.sum(); E.sum(0); E.prod(0); E.max(1); E.mean(1); E @ W; E.T @ E; E.cumsum(0); E.cumprod(0)
np.concatenate([E, x]); E.reshape(-1, 2); E[::-1]; E[:, [0]]; np.sort(E, 0); np.exp(E); x[3:]
np.roll(E, 1, 0); np.pad(E, 1); E.any(); E.all(); np.diff(E, axis=0); np.einsum("ij,ik", E, E)
# Promotion
f + 1; 2.5 * f; f + x; f * s; f * z; f * a; f / m; abs(f) ** a; a ** f; f * (a * c + 1)
f * np.sin(a)
f + k; f * b; f @ W; f @ f.T; f.mean(); f.var(0); f.sum(dtype="float64"); np.maximum(f, 0)
np.where(b, f, 0); np.where(b, f, a); np.where(b, 1.0, 0); np.clip(f, 0, a); f * np.float32(2)
np.concatenate([f, x]); np.concatenate([f, k]); np.append(f, 1.0); np.dot(a, f); f.round(1)
np.linalg.norm(f); np.pad(f, 1, constant_values=0.5); np.triu(f); np.full_like(f, a); f ** 2
np.median(f); np.nanmean(f); np.heaviside(f, 0.5); np.polyval([1, 2], f); np.linspace(0, f, 3)
np.select([f > 1, b], [f, 1.0]); np.isclose(img, img + 1, atol=2)
k + 1; k * 0.5; k / 2; k // 2; k % 3; k ** 2; -k; k * m; k * a; k + i[:, None]; k.sum(); k.mean()
k.prod(1); k.cumsum(); k.var(); k.max(0); np.sqrt(k); np.exp(k); np.floor(k); k.round(); k @ k.T
k.clip(2, 5); k.clip(2); np.clip(k, 2.5, 5); k & 1; k >> 1; np.full_like(k, 2.7); np.sign(k - 4)
np.linalg.norm(k); np.average(k, weights=k); np.einsum("ij,ij->i", k, k); x ** k; np.median(k)
b + b; b * 2; b * 0.5; b - 0.5; 1 - b; b.sum(0); b.mean(); b @ b.T; b.max(); b.argmax(1); b.cumsum()
img / 255; img / 255.0 - 0.5; img.astype("float32") / 255; img + img; img - 128; img * 2; img * f
img.mean(); img.std(0); img.max(); img > 127; img < 300; img @ W; img // 16; img.reshape(-1)[::2]
np.average(img, weights=img); np.where(b, img, 0); np.sort(img); np.pad(img, 1)
# Python's own numbers
a * c; a / m; a // c; a % c; m // 2; m / 2; m ** 2; m ** -1; a ** m; abs(c); -m; a > c
(a > 0) + (c < 0); (c > 0) - (c < 0); -(a > 0); (a > 0) * a; (a > 0) & (c > 0); f * ((a > 0) + m)
""")
