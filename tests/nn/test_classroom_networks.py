"""Networks from courses, written by hand. The trainer's gradient must be the eager model's."""

import math

import numpy as np
import pytest

import mirrorgrad as mg
from mirrorgrad import nn, optim
from mirrorgrad.nn import functional as F


class SmallGPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict({"wte": nn.Embedding(7, 8), "wpe": nn.Embedding(9, 8)})
        self.norm, self.qkv, self.head = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 7)
        self.head.weight = self.parts.wte.weight
        self.register_buffer("past", np.tril(np.ones((9, 9))))

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.parts["wte"](tokens) + self.parts.wpe(np.arange(length))
        parts = np.split(self.qkv(self.norm(x)), 3, axis=-1)
        q, k, v = (part.reshape(batch, length, 2, 4).swapaxes(1, 2) for part in parts)
        scores = q @ k.swapaxes(-2, -1) / math.sqrt(k.shape[-1])
        self.seen = F.softmax(np.where(self.past[:length, :length] == 0, -np.inf, scores), dim=-1)
        x += (self.seen @ v).swapaxes(1, 2).reshape(batch, length, -1)
        return self.head(x)[:, -1]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(2, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2)
        self.relu, self.fc = nn.ReLU(inplace=True), nn.Linear(2, 7)

    def forward(self, x):
        self.width = x.shape[-1]
        out = self.bn(self.conv(x))
        out += x
        out = F.adaptive_avg_pool2d(self.relu(out), (1, 1))
        return self.fc(out.reshape(out.shape[0], -1))


class Elman(nn.Module):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.U, self.W = nn.Parameter(rng.normal(size=(3, 7))), nn.Parameter(np.eye(7))

    def forward(self, x):
        h = np.zeros((x.shape[0], 7))
        for t in range(x.shape[1]):
            h = np.tanh(x[:, t] @ self.U + h @ self.W)
        return h


class Translator(nn.Module):
    def __init__(self):
        self.encoder, self.decoder = nn.GRU(3, 7, batch_first=True), nn.GRU(7, 7, batch_first=True)
        self.start = nn.Parameter(np.full((1, 1, 7), 0.5))

    def forward(self, x):
        _, h = self.encoder(x)
        out = np.broadcast_to(self.start, (x.shape[0], 1, 7))
        for _ in range(2):
            out, h = self.decoder(out, h)
        return out.squeeze(1)


@pytest.mark.parametrize(
    ("network", "shape"),
    [(SmallGPT, (5,)), (Residual, (2, 4, 5)), (Elman, (4, 3)), (Translator, (4, 3))],
)
def test_the_gradient_is_the_slope_of_the_eager_loss(network, shape, rng):
    model = network().double()
    trainer = mg.Trainer(model, nn.CrossEntropyLoss(), optim.SGD(0), executor="interpreter")
    for size in (6, 2):
        y = rng.integers(7, size=size)
        x = (
            rng.integers(7, size=(size, 5))
            if network is SmallGPT
            else rng.normal(size=(size, *shape))
        )
        assert trainer.update(x, y) == pytest.approx(F.cross_entropy(model(x), y))
    grads = trainer.run[1].grads
    for name, p in model.named_parameters():
        start, direction, ends = p.data.copy(), rng.normal(size=p.shape), []
        for nudge in (1e-6, -1e-6, 0):
            p.data = start + nudge * direction
            ends.append(F.cross_entropy(model(x), y))
        slope = (ends[0] - ends[1]) / 2e-6
        assert np.sum(grads[name] * direction) == pytest.approx(slope, rel=1e-5, abs=1e-8), name


def test_a_generator_trains_against_the_present_discriminator(rng, executor):
    maker, judge = nn.Linear(2, 3).double(), nn.Linear(3, 1).double()
    bce, ones = nn.BCEWithLogitsLoss(), np.ones((4, 1))
    making = mg.Trainer(maker, lambda fake, y: bce(judge(fake), y), optim.SGD(0.5), 0, executor)
    judging = mg.Trainer(judge, bce, optim.SGD(0.5), 0, executor)
    for _ in range(3):
        noise = rng.normal(size=(4, 2))
        judging.update(maker(noise), 0 * ones)
        judged, wanted = judge.state_dict(), bce(judge(maker(noise)), ones)
        assert making.update(noise, ones) == pytest.approx(wanted)
        np.testing.assert_equal(judge.state_dict(), judged)
