"""Initial weights and dropout masks."""

import numpy as np
import pytest
import scipy.stats

import mirrorgrad as mg
from mirrorgrad import nn, optim
from mirrorgrad.nn import functional as F
from mirrorgrad.nn import init

FAN_IN, FAN_OUT = 40 * 6, 90 * 6


@pytest.mark.parametrize(
    ("fill", "mean", "std", "is_uniform"),
    [
        (lambda w: init.uniform_(w, 1, 4), 2.5, 0.75**0.5, True),
        (lambda w: init.normal_(w, 1, 2), 1, 2, False),
        (lambda w: init.xavier_uniform_(w, 3), 0, 3 * (2 / (FAN_IN + FAN_OUT)) ** 0.5, True),
        (init.xavier_normal_, 0, (2 / (FAN_IN + FAN_OUT)) ** 0.5, False),
        (init.kaiming_normal_, 0, (2 / FAN_IN) ** 0.5, False),
        (
            lambda w: init.kaiming_normal_(w.data, 0, "fan_out", "tanh"),
            0,
            5 / 3 / FAN_OUT**0.5,
            False,
        ),
        (lambda w: init.kaiming_uniform_(w, 5**0.5), 0, (3 * FAN_IN) ** -0.5, True),
    ],
)
def test_initialisers_have_their_statistics(fill, mean, std, is_uniform):
    weight = nn.Parameter(np.zeros((90, 40, 2, 3), np.float32))
    fill(weight)
    standard = (weight.data - mean) / std
    assert weight.dtype == np.float32
    assert abs(standard.mean()) < 0.03 and abs(standard.std() - 1) < 0.02
    assert (np.abs(standard).max() < 1.7321) == is_uniform


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 3)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(np.empty(shape), gain=2).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2)


def test_constants():
    weight = nn.Linear(2, 3).weight
    assert (init.constant_(weight, 0.5) == 0.5).all() and not init.zeros_(weight).any()


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("Linear", (300, 400)), ("Conv2d", (20, 400, 3)), ("ConvTranspose2d", (20, 400, 3)),
        ("Embedding", (50, 90)), ("LSTM", (30, 100)), ("MultiheadAttention", (64, 2)),
        ("BatchNorm2d", (3,)), ("LayerNorm", (3,)),
    ],
)  # fmt: skip
def test_layers_start_as_pytorchs_do(torch, name, sizes):
    theirs = getattr(torch.nn, name)(*sizes).state_dict()
    for key, value in getattr(nn, name)(*sizes).state_dict().items():
        wanted = theirs[key].numpy()
        assert value.dtype == wanted.dtype
        assert np.abs(value).mean() == pytest.approx(np.abs(wanted).mean(), rel=0.12), key


def test_seed_decides_weights_and_masks():
    def draw(seed):
        mg.seed(seed)
        return nn.Linear(9, 9).weight.data, F.dropout(np.ones(99))

    for first, again, other in zip(draw(1), draw(1), draw(2)):
        assert np.array_equal(first, again) and not np.array_equal(first, other)


class TwoMasks(nn.Module):
    """The gradient of each parameter is its mask."""

    def __init__(self):
        self.a, self.b = nn.Parameter(np.ones((1, 4000))), nn.Parameter(np.ones((1, 4000)))
        self.drop = nn.Dropout(0.25)

    def forward(self, x):
        return self.drop(self.a * x) + self.drop(self.b * x)


ONE = np.ones((1, 1))


def trainer_for(model, seed=0, executor="interpreter"):
    return mg.Trainer(model, lambda out, y: np.sum(out * y), optim.SGD(0), seed, executor)


def masks(seed, executor="interpreter", model=TwoMasks):
    trainer = trainer_for(model(), seed, executor)
    for _ in range(4):
        trainer.update(ONE, ONE)
        F.dropout(ONE)  # draws made elsewhere must not matter
    return np.concatenate([trainer.run[t].grads[name] for t in range(4) for name in "ab"])


def assert_independent(rows):
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4.5 / rows.shape[1] ** 0.5


def test_masks_are_independent_across_layers_steps_seeds_and_neighbours():
    rows = np.concatenate([masks(seed) for seed in (0, 1, 2**32)])
    np.testing.assert_allclose(np.unique(rows), [0, 4 / 3])
    assert np.mean(rows == 0) == pytest.approx(0.25, abs=0.006)
    assert_independent(np.concatenate([rows, np.roll(rows, 1, axis=1)]))


def test_both_executors_draw_the_same_masks():
    np.testing.assert_array_equal(masks(5, "numba"), masks(5))


def test_checkpoint_recomputes_with_the_same_masks():
    class Checkpointed(TwoMasks):
        def forward(self, x):
            return mg.checkpoint(super().forward)(x)

    np.testing.assert_array_equal(masks(0, model=Checkpointed), masks(0))


def test_inference_has_no_dropout():
    model = TwoMasks()
    assert (trainer_for(model).predict(ONE) == 2).all()
    assert model.training and (model(ONE) != 2).any()
    assert (model.eval()(ONE) == 2).all()


def test_masks_are_fresh_in_scan_and_gradients_use_them():
    def total(x):
        rows = mg.scan(lambda carry, row: (carry, F.dropout(row)), 0.0, x)[1]
        return np.sum(rows), rows

    calls = [mg.grad(total, has_aux=True)(np.ones((3, 2000))) for _ in range(2)]
    np.testing.assert_array_equal(*calls[0])
    assert_independent(np.concatenate([rows for _, rows in calls]))


def test_masks_are_fresh_under_jit_and_follow_the_mode():
    drop, x = nn.Dropout(), np.ones(2000)
    compiled = mg.jit(drop)
    assert_independent(np.stack([compiled(x), compiled(x), drop(x)]))
    drop.training = False
    np.testing.assert_array_equal(compiled(x), x)


def test_dropout_in_the_loss_is_fresh_at_each_step():
    model = nn.Linear(1, 500, bias=False)
    trainer = mg.Trainer(
        model, lambda out, y: np.sum(F.dropout(out)), optim.SGD(0), executor="interpreter"
    )
    trainer.update(ONE, ONE), trainer.update(ONE, ONE)
    assert_independent(np.stack([trainer.run[t].grads["weight"][:, 0] for t in range(2)]))


@pytest.mark.parametrize(
    "make", [lambda: nn.GRU(4, 4, 2, dropout=0.5), lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.5)]
)
def test_dropout_inside_layers_acts_in_training_only(make, rng):
    layer, x = make(), rng.normal(size=(5, 3, 4))
    assert not np.array_equal(layer(x)[0], layer(x)[0])
    np.testing.assert_array_equal(layer.eval()(x)[0], layer(x)[0])


def test_noise_has_its_distribution():
    x = np.zeros(20_000, np.float32)
    for draw, name in [(F.rand_like, "uniform"), (F.randn_like, "norm")]:
        assert draw(x).dtype == np.float32
        assert scipy.stats.kstest(draw(x), name).pvalue > 0.001
    assert_independent(np.stack([F.randn_like(x), F.randn_like(x), F.rand_like(x)]))


def test_the_loss_does_not_repeat_the_models_draws():
    class Noisy(nn.Linear):
        def forward(self, x):
            out = super().forward(x)
            return out, F.randn_like(out)

    def loss(outputs, y):
        out, noise = outputs
        return np.sum(out * (noise - F.randn_like(out)))

    trainer = mg.Trainer(Noisy(1, 2000), loss, optim.SGD(0), executor="interpreter")
    trainer.update(ONE, ONE), trainer.update(ONE, ONE)
    rows = np.stack([trainer.run[t].grads["bias"] for t in range(2)])
    assert rows.var() == pytest.approx(2, rel=0.1)
    assert_independent(rows)
