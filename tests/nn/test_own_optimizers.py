"""The optimizers' state and settings, and optimizers that users write."""

import numpy as np
import pytest

import mirrorgrad as mg
from mirrorgrad import nn, optim

X, Y = np.array([[1.0, 2], [3, -1], [0.5, 0]]), np.array([1.0, 0, 2])


class Line(nn.Module):
    def __init__(self):
        self.w, self.b = nn.Parameter([0.5, -1.0]), nn.Parameter(0.25)

    def forward(self, x):
        return x @ self.w + self.b


def trainer_for(optimizer, executor="interpreter"):
    return mg.Trainer(Line(), nn.MSELoss(), optimizer, executor=executor)


def losses(optimizer, executor="interpreter"):
    trainer = trainer_for(optimizer, executor)
    return [trainer.update(X, Y) for _ in range(5)]


def heavy_ball(p, g, v, lr, momentum=0.9):
    v = momentum * v + g
    return p - lr * v, v


def heavy_ball_in_place(p, g, v, lr):
    v *= 0.9
    v += g
    p -= lr * v


def heavy_ball_half_in_place(p, g, v):
    v = 0.9 * v + g
    p -= 0.05 * v
    return p, v


class HeavyBall(optim.Optimizer):
    slots = ("v",)

    def update(self, p, g, v, lr):
        return heavy_ball_in_place(p, g, v, lr)


class OwnSettings(optim.Optimizer):
    slots = ("v",)

    def __init__(self, rate):
        self.rate = rate

    def update(self, p, g, v):
        return heavy_ball(p, g, v, self.rate)


OWN = [
    optim.Custom(heavy_ball, lr=0.05),
    optim.Custom(heavy_ball_in_place, lr=lambda step: 0.05 + 0 * step),
    optim.Custom(heavy_ball_half_in_place),
    HeavyBall(0.05),
    OwnSettings(0.05),
]


@pytest.mark.parametrize("optimizer", OWN)
def test_each_way_to_write_momentum_agrees(optimizer):
    np.testing.assert_allclose(losses(optimizer), losses(optim.MomentumSGD(0.05, 0.9)), rtol=1e-5)


def test_adam_as_in_the_paper_keeps_float32(executor):
    def adam(p, g, m, v, lr, step):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        rate = lr * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        return p - rate * m / (np.sqrt(v) + 1e-12), m, v

    found = losses(optim.Custom(adam, 0.1), executor)
    np.testing.assert_allclose(found, losses(optim.Adam(0.1)), rtol=1e-4)


def test_dampening_applies_from_the_first_step():
    optimizer, p, g = optim.MomentumSGD(0.1, 0.5, dampening=0.25), np.ones(2), np.array([4.0, 8])
    state = list(optimizer.initial_state({"p": mg.TensorType((2,), "float64")}).values())
    (first,), state = optimizer.step([p], [g], state)
    (second,), state = optimizer.step([first], [g], state)
    np.testing.assert_allclose([first, second, state[1]], [[0.7, 0.4], [0.25, -0.5], [4.5, 9]])


@pytest.mark.parametrize(
    ("optimizer", "scalars", "slots"),
    [
        (optim.SGD(0.1), [], 0),
        (optim.MomentumSGD(0.1, 0.9), [], 1),
        (optim.Adam(), [1.0, 1.0], 2),
        (optim.RMSprop(momentum=0.1, centered=True), [], 3),
    ],
)
def test_state_layout(optimizer, scalars, slots):
    trainer = trainer_for(optimizer)
    trainer.update(X, Y)
    wanted = [np.int64(0), *scalars, *[np.zeros(2, "float32"), np.float32(0)] * slots]
    for found, each in zip(trainer.program.attrs["optim_state"], wanted, strict=True):
        np.testing.assert_array_equal(found, each, strict=True)


def test_adam_does_not_take_a_velocity_for_its_second_moment():
    trainer = trainer_for(optim.MomentumSGD(0.01, 0.9))
    trainer.update(X, Y)
    before, trainer.optimizer = trainer.params["w"], optim.Adam(0.1)
    trainer.update(X, Y)
    np.testing.assert_allclose(np.abs(trainer.params["w"] - before), 0.1, rtol=1e-4)


@pytest.mark.parametrize(
    "made",
    [
        optim.SGD(0.1, 0.2, clip_norm=3), optim.MomentumSGD(0.1, 0.9, 0.1, nesterov=True),
        optim.Adam(optim.StepLR(0.1, 2)), optim.AdamW(), optim.RMSprop(centered=True), *OWN,
        optim.StepLR(0.1, 2), optim.CosineAnnealingLR(0.1, 5), optim.WarmupLR(0.1, 3),
    ],
)  # fmt: skip
def test_public_attributes_rebuild_it(made):
    public = {name: value for name, value in vars(made).items() if not name.startswith("_")}
    assert vars(type(made)(**public)) == public


def test_warm_up_then_cosine_stays_at_its_floor():
    schedule = optim.WarmupLR(optim.CosineAnnealingLR(1.0, 2, 0.2), 2)
    np.testing.assert_allclose(
        [schedule(step) for step in range(7)], [0.5, 1, 1, 0.6, 0.2, 0.2, 0.2]
    )


class Counting(optim.Optimizer):
    def __init__(self):
        self.t = 0

    def update(self, p, g):
        self.t += 1
        return p - g / self.t


def forgets_to_return(p, g):
    p = p - 0.1 * g


def loses_its_slot(p, g, v):
    v = 0.9 * v + g
    p -= 0.1 * v


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.SGD(Line().parameters(), lr=0.1), "settings only"),
        (lambda: optim.Adam(list(Line().parameters())), "settings only"),
        (lambda: optim.Adam(Line()), "settings only"),
        (lambda: optim.SGD(0.1, momentum=0.9), "MomentumSGD"),
        (lambda: optim.SGD(-0.1), "lr cannot be"),
        (lambda: optim.SGD(float("nan")), "lr cannot be"),
        (lambda: setattr(optim.SGD(0.1), "lr", "0.2"), "lr cannot be"),
        (lambda: optim.SGD(0.1, clip_norm=0), "erase"),
        (lambda: optim.Adam(betas=(0.9, 1)), "beta"),
        (lambda: optim.Adam().zero_grad(), "Trainer"),
        (lambda: optim.Adam().step(), "Trainer"),
        (lambda: optim.StepLR(optim.Adam(), 3), "lr cannot be"),
        (lambda: optim.WarmupLR(0.1, 0), "steps"),
        (lambda: optim.SGD(lambda step: None), "schedule"),
        (lambda: optim.Optimizer(0.1), "no update method"),
        (lambda: optim.Custom(heavy_ball), "takes lr"),
        (lambda: optim.Custom(heavy_ball_half_in_place, lr=0.1), "would not be used"),
        (lambda: optim.Custom(forgets_to_return), "must return"),
        (lambda: optim.Custom(loses_its_slot), "return p, v"),
        (lambda: optim.Custom(lambda p, g: np.stack([p, g])), "shape"),
        (Counting, "traced once"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(make, message):
    model = Line()
    with pytest.raises(mg.MirrorgradError) as raised:
        mg.Trainer(model, nn.MSELoss(), make(), executor="interpreter").update(X, Y)
    assert raised.value.origin.file == __file__ and raised.value.fix
    assert message in raised.value.problem + raised.value.fix
    np.testing.assert_equal(model.state_dict(), Line().state_dict())
