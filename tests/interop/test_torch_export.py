"""A PyTorch module goes in, and comes out as ONNX and C with PyTorch's own numbers."""

import numpy as np
import pytest

import mirrorgrad as mg
from interop.runtimes import CStep, OnnxStep, session
from peers import require

torch = require("torch")


@pytest.mark.parametrize("exported", [CStep, OnnxStep])
def test_the_export_takes_up_the_modules_latest_weights(exported, tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))
    x, y = torch.randn(4, 3), torch.randn(4, 2)
    trainer = mg.Trainer(module, torch.nn.MSELoss(), mg.optim.SGD(0.1), executor="interpreter")
    trainer.update(x, y)
    torch.nn.init.normal_(module[0].weight)

    step, optimizer = exported(trainer, tmp_path, x, y), torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        (loss := torch.nn.functional.mse_loss(module(x), y)).backward()
        optimizer.step()
        assert step.update(x.numpy(), y.numpy()) == pytest.approx(loss.item(), rel=1e-5)

    (found,) = session(mg.to_onnx(module, tmp_path / "model", x)).run(None, {"x": x.numpy()[:2]})
    np.testing.assert_allclose(found, module(x[:2]).detach(), atol=1e-6)
