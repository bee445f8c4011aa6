"""Comparing a converted module with what PyTorch itself computes."""

import copy

import numpy as np

import mirrorgrad as mg
from mirrorgrad.ir.tree import flatten
from peers import require

torch = require("torch")


class Forward(torch.nn.Module):
    """`Forward(lambda self, x: self.fc(x), fc=...)`: a module from a function and its members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def assert_close(ours, theirs, what="", floor=0.0):
    """Within 1e-4 of the tensor's largest value."""
    expected = theirs.detach().numpy()
    assert (np.shape(ours), np.asarray(ours).dtype) == (expected.shape, expected.dtype), what
    largest = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-4 * largest + floor, err_msg=what)


def assert_matches(module, *inputs, model=None, floor=0.0):
    """Outputs, buffers, and the gradient of every parameter and float input, for random upstream
    gradients. `floor` allows for a gradient that is 0 but for rounding."""
    model = mg.from_torch(module) if model is None else model
    module.zero_grad()
    leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    expected = flatten(module(*leaves))[0]
    upstream = [
        torch.randn(y.shape, dtype=y.dtype) if y.is_floating_point() else None for y in expected
    ]
    if terms := [(y * g).sum() for y, g in zip(expected, upstream) if y.requires_grad]:
        sum(terms).backward()

    def weighted(floats, _):
        outputs = flatten(model(*(floats.get(at, x) for at, x in enumerate(inputs))))[0]
        return sum(
            (y * g.numpy()).sum() for y, g in zip(outputs, upstream) if g is not None
        ), outputs

    floats = {at: x.numpy() for at, x in enumerate(inputs) if x.is_floating_point()}
    params = dict(model.named_parameters())
    if any(g is not None for g in upstream):
        argnums = (0, 1) if floats and params else (0,) if floats else (1,)
        found, outputs = mg.grad(weighted, argnums, has_aux=True)(floats, params)
        theirs = dict(enumerate(leaves)) | dict(module.named_parameters())
        for key, ours in (item for group in found for item in group.items()):
            gradient = theirs[key].grad
            gradient = torch.zeros_like(theirs[key]) if gradient is None else gradient
            assert_close(ours, gradient, f"the gradient of {key}", floor)
    else:
        outputs = flatten(model(*inputs))[0]
    for ours, output in zip(outputs, expected, strict=True):
        assert_close(ours, output, "an output")
    assert list(model.state_dict()) == list(module.state_dict())
    for name, buffer in module.named_buffers():
        assert_close(dict(model.named_buffers())[name].array, buffer, name)
    return model


def assert_any_batch_size(module, x, sizes=(1, 5)):
    """One program, with a name for the batch size, gives PyTorch's output for each of these."""
    type_ = mg.TensorType(("n", *x.shape[1:]), x.numpy().dtype)
    program = mg.trace(mg.from_torch(module, x), type_)
    for size in sizes:
        batch = torch.cat([x] * size)[:size]
        expected = flatten(copy.deepcopy(module)(batch))[0]
        for ours, theirs in zip(flatten(mg.run(program, batch.numpy()))[0], expected, strict=True):
            assert_close(ours, theirs)
