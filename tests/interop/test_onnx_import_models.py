"""Whole models, exported by PyTorch with a fixed or an open batch size."""

import io
import warnings

import numpy as np
import pytest

import mirrorgrad as mg
from interop.onnx_graphs import random
from peers import require

torch = require("torch")
nn = torch.nn


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU6())
        self.up, self.head = nn.Upsample(scale_factor=2, mode="bilinear"), nn.Linear(144, 3)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.up(self.stem(x)), 2)
        return self.head(x.view(int(x.size(0)), -1))


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn, self.head = kind(4, 5, 2, batch_first=True, bidirectional=True), nn.Linear(10, 3)

    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


MODELS = {
    "cnn": (Cnn, (2, 6, 6)),
    "lstm": (lambda: Recurrent(nn.LSTM), (6, 4)),
    "gru": (lambda: Recurrent(nn.GRU), (6, 4)),
    "transformer": (transformer, (5, 8)),
}


def exported(module, x, is_open=False, **options):
    file, axes = io.BytesIO(), {"x": {0: "batch"}} if is_open else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module, (torch.from_numpy(x),), file, dynamo=False, input_names=["x"],
            dynamic_axes=axes, do_constant_folding=False, **options,
        )  # fmt: skip
    return mg.from_onnx(file.getvalue())


def assert_step_matches(module, model, x):
    """The loss and every parameter's gradient, from a trainer's step."""
    output = module(torch.from_numpy(x))
    y = random(*output.shape)
    loss = nn.functional.mse_loss(output, torch.from_numpy(y))
    loss.backward()
    trainer = mg.Trainer(model, mg.nn.MSELoss(), mg.optim.SGD(0.1), executor="interpreter")
    assert trainer.update(x, y) == pytest.approx(loss.item(), rel=1e-5)
    grads = trainer.run[0].grads
    assert grads.keys() == dict(module.named_parameters()).keys()
    for name, parameter in module.named_parameters():
        wanted = parameter.grad.numpy()
        np.testing.assert_allclose(grads[name], wanted, atol=1e-4 * abs(wanted).max() + 1e-7)
    return trainer


@pytest.mark.parametrize(
    ("name", "batch", "opset"),
    [
        ("cnn", 1, 13), ("cnn", 2, 18), ("lstm", 1, 13), ("lstm", None, 18), ("gru", 2, 14),
        ("transformer", 1, 14), ("transformer", 2, 17), ("transformer", None, 20),
    ],
)  # fmt: skip
def test_an_export_trains_on_another_batch_size_with_pytorchs_gradients(name, batch, opset):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    module = make().eval()
    model = exported(module, random(batch or 2, *shape), batch is None, opset_version=opset)
    program = assert_step_matches(module, model, random(7, *shape)).program
    assert program["backbone"].signature.params[0].shape[0] == "n"
    scans = [node for node in program["backbone"].nodes if node.op.name == "scan"]
    assert len(scans) == (4 if name in ("lstm", "gru") else 0)  # none goes over the samples


def test_a_training_export_tracks_running_statistics_and_eval_uses_them():
    torch.manual_seed(0)
    module, x = Cnn(), random(7, 2, 6, 6)
    model = exported(module, x, opset_version=15, training=torch.onnx.TrainingMode.TRAINING)
    model.load_state_dict(module.state_dict(), strict=False)
    assert_step_matches(module, model, x)
    state = model.state_dict()
    np.testing.assert_allclose(
        state["stem.1.running_mean"], module.stem[1].running_mean, rtol=1e-4, atol=1e-6
    )
    module.load_state_dict({n: torch.from_numpy(a) for n, a in state.items()}, strict=False)
    expected = module.eval()(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(model.eval()(x), expected, atol=1e-5)


def test_pictures_fold_by_pytorchs_modules():
    model = exported(transformer().eval(), random(2, 5, 8), opset_version=17)
    program = mg.trace(model, random(2, 5, 8))
    scopes = {node.origin.scope for node in program[program.entry].nodes}
    assert {("layers", "0", "self_attn"), ("layers", "1", "linear2")} <= scopes
    assert "layers.1" in mg.draw(model, random(2, 5, 8)).dot
