"""Whole PyTorch models: what carries over, and what stays as it was."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import mirrorgrad as mg
from interop.torch_checks import Forward, assert_any_batch_size, assert_close, assert_matches, torch

nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    mg.seed(0)


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)), torch.randn(5, 4)


def cnn():
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3)), torch.randn(3, 2, 6, 6)


def lstm():
    layers = {"lstm": nn.LSTM(4, 6, 2, batch_first=True), "head": nn.Linear(6, 3)}
    return Forward(lambda m, x: m.head(m.lstm(x)[0][:, -1]), **layers), torch.randn(3, 5, 4)


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2), torch.randn(3, 5, 8)


def ops_of(model, *args):
    program = mg.trace(model, *args)
    return [node.op.name for node in program[program.entry].nodes]


@pytest.mark.parametrize("make", [mlp, cnn, lstm, transformer])
def test_outputs_and_gradients_match_in_both_modes(make):
    module, x = make()
    model = assert_matches(module, x, model=mg.from_torch(module, x))
    assert_matches(module.eval(), x, model=model.eval())


@pytest.mark.parametrize("make", [mlp, cnn, lstm, transformer])
def test_the_batch_size_stays_a_name_even_for_an_example_of_one(make):
    module, x = make()
    assert_any_batch_size(module.eval(), x[:1])


@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        (cnn, {"conv2d", "batch_normalize", "max_pool2d", "linear"}),
        (lstm, {"scan"}),
        (transformer, {"attention", "normalize", "linear"}),
    ],
)
def test_layers_stay_whole(make, wanted):
    module, x = make()
    assert wanted <= set(ops_of(mg.from_torch(module), x))


def test_transformer_masks():
    encoder, x = transformer()
    mask = nn.Transformer.generate_square_subsequent_mask(5).isinf()
    padding = torch.arange(5) >= torch.tensor([[5], [3], [2]])
    assert_matches(Forward(lambda m, *args: m.encoder(*args), encoder=encoder), x, mask, padding)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.fc(x).squeeze(),
        lambda m, x: m.fc(x) * (2 if x.shape[0] == 1 else 3),
        lambda m, x: m.fc(x) * (2 if x.shape[0] == 20 else 3),
        lambda m, x: m.fc(x) / len(x),
    ],
)
def test_a_model_that_looks_at_its_batch_size_is_exported_for_each(forward):
    module = Forward(forward, fc=nn.Linear(4, 1))
    with pytest.raises(mg.MirrorgradError, match="example array"):
        mg.trace(mg.from_torch(module), mg.TensorType(("n", 4), "float32"))
    trainer = mg.Trainer(module, mg.nn.MSELoss(), mg.optim.SGD(0.1), executor="interpreter")
    for x in (torch.randn(20, 4), torch.randn(1, 4)):
        assert_close(trainer.predict(x), module(x))


def test_arithmetic_on_the_batch_size():
    def forward(m, x):
        n = x.size(0)
        return x.view(2 * n, -1).sum(0) / n**0.5, x[:, 0] + torch.arange(n), x[-1], torch.eye(n)

    assert_any_batch_size(Forward(forward), torch.randn(3, 4))


def test_other_shapes_are_exported_on_demand():
    module, x = lstm()
    model, longer = mg.from_torch(module, x), torch.randn(2, 7, 4)
    assert_close(model(longer.double().numpy()), module(longer))
    with pytest.raises(mg.MirrorgradError, match=r"in layer lstm.*Expected 4, got 9"):
        model(np.ones((2, 7, 9)))


def test_tied_weights_are_one_parameter():
    layers = {"embed": nn.Embedding(6, 4, padding_idx=1), "head": nn.Linear(4, 6, bias=False)}
    module = Forward(lambda m, ids: m.head(m.embed(ids) + 1), **layers)
    module.head.weight = module.embed.weight
    model = assert_matches(module, torch.tensor([[1, 2, 1], [5, 2, 0]]))
    assert [name for name, _ in model.named_parameters()] == ["embed.weight"]
    assert model.head.weight is model.embed.weight


def test_a_parameter_that_is_reached_through_a_closure_gets_its_gradient():
    weight = nn.Parameter(torch.randn(4))
    assert_matches(Forward(lambda m, x: x * weight + m.weight, weight=weight), torch.randn(2, 4))


def test_buffers_that_are_replaced_changed_or_not_saved():
    def forward(m, x):
        m.average = 0.9 * m.average + 0.1 * x.mean(0).detach()
        m.table[0] += 1
        m.last.data = x[0]
        return x * m.average + m.table + m.last

    module = Forward(forward)
    module.register_buffer("average", torch.ones(4))
    module.register_buffer("last", torch.ones(4))
    module.register_buffer("table", torch.arange(4.0), persistent=False)
    model = assert_matches(module, torch.randn(3, 4))
    assert_matches(module, torch.randn(3, 4), model=model)


def test_one_layer_in_eval_stays_so():
    module, x = cnn()
    module[1].eval()
    model = assert_matches(module, x)
    assert model.training and not model[1].training and model[1].num_batches_tracked == 0


def test_an_own_train_method_is_heeded():
    class FrozenNorm(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[0].eval()
            return self

    model = mg.from_torch(FrozenNorm(nn.BatchNorm1d(4), nn.Dropout()).eval()).train()
    assert [part.training for part in model] == [False, True]


def test_dropout_is_mirrorgrads_own_and_its_setting_can_change():
    model, ones = mg.from_torch(nn.Sequential(nn.Dropout(0.25))), np.ones((50, 40), np.float32)
    mg.seed(3)
    first, second = model(ones), model(ones)
    mg.seed(3)
    assert np.array_equal(first, mg.nn.Dropout(0.25)(ones)) and not np.array_equal(first, second)
    model[0].p = 0.5
    assert set(model(ones).flat) == {0, 2} and (model.eval()(ones) == 1).all()


def test_random_integers_and_samples_have_their_distributions():
    def forward(_, x):
        weights, count = x + torch.tensor([1.0, 0, 3, 4]), x.size(0)
        return (
            torch.randint(2, 5, (count,)), torch.randint_like(x, 2), torch.randperm(count),
            weights.multinomial(2), weights[0].multinomial(2000, True), torch.normal(weights, 2.0),
        )  # fmt: skip

    program = mg.trace(mg.from_torch(Forward(forward)), mg.TensorType(("n", 4), "float32"))
    dice, coins, order, pairs, draws, normal = mg.run(program, np.zeros((2000, 4), "f"))
    for numbers, shares in [
        (dice, [0, 0, 1 / 3, 1 / 3, 1 / 3]), (coins.ravel().astype(int), [0.5, 0.5]),
        (pairs[:, 0], [1 / 8, 0, 3 / 8, 1 / 2]), (draws, [1 / 8, 0, 3 / 8, 1 / 2]),
    ]:  # fmt: skip
        assert np.bincount(numbers) / len(numbers) == pytest.approx(shares, abs=0.04)
    assert (pairs[:, 0] != pairs[:, 1]).all() and 1 not in pairs
    assert sorted(order) == list(range(2000)) != list(order)
    assert [*normal.mean(0), *normal.std(0)] == pytest.approx([1, 0, 3, 4, 2, 2, 2, 2], abs=0.15)


def test_batch_norm_without_momentum_keeps_a_plain_average():
    module = nn.BatchNorm1d(4, momentum=None)
    model = mg.from_torch(module)
    for _ in range(3):
        assert_matches(module, torch.randn(3, 4, 2) + 1, model=model)


def test_random_operators_have_their_distributions():
    def forward(_, x):
        channels = F.dropout1d(x[None] + 1, 0.25)[0]
        return (
            torch.randn_like(x),
            x.new_empty(x.shape).uniform_(2, 4),
            (x + 0.3).bernoulli(),
            channels,
        )

    normal, uniform, coins, channels = mg.from_torch(Forward(forward))(np.zeros((2000, 4), "f"))
    assert [normal.mean(), normal.std(), uniform.mean(), coins.mean(), channels.mean()] == (
        pytest.approx([0, 1, 3, 0.3, 1], abs=0.05)
    )
    assert uniform.min() >= 2 and (channels == channels[:, :1]).all() and not channels.all()


def test_noise_made_from_a_plain_tensor_is_fresh_at_each_call():
    def forward(m, x):
        return x + torch.randn_like(m.table), x + F.dropout(m.table), x + (m.table / 2).bernoulli()

    model, x = mg.from_torch(Forward(forward, table=torch.ones(64))), torch.zeros(64)
    assert not any(map(np.array_equal, model(x), model(x)))


def test_keywords_and_nested_results():
    def forward(m, x, *, mask=None, scale=1):
        return {
            "scores": m.fc(x if mask is None else x * mask) * scale,
            "rest": (x, None, object()),
        }

    module, x, mask = Forward(forward, fc=nn.Linear(4, 2)), torch.randn(3, 4), torch.rand(3, 1)
    model = mg.from_torch(module, x, mask=mask, scale=3)
    assert_close(model(x, mask=mask)["scores"], module(x, mask=mask, scale=3)["scores"])
    assert_close(model(x, scale=2)["scores"], module(x, scale=2)["scores"])
    assert model(x)["rest"][1:] == (None, None)
    with pytest.raises(mg.MirrorgradError, match="would not be followed"):
        model(x, mask=object())


def test_converting_leaves_the_module_as_it_was():
    def forward(m, x):
        m.seen.append(x)
        m.last = F.dropout(m.net(x), training=m.training)
        return m.last

    net, x = cnn()
    module = Forward(forward, net=net, seen=[])
    net[0].eval()
    before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    model = mg.from_torch(module, x)
    model(x), model.eval()(x)
    model.net[0].weight[...] = 0
    assert all(torch.equal(before[name], now) for name, now in module.state_dict().items())
    assert torch.equal(generator, torch.get_rng_state())
    assert (module.training, net[0].training, module.seen) == (True, False, [])
    assert not hasattr(module, "last") and not net._forward_hooks


def test_later_changes_to_the_module_do_not_reach_the_converted_model():
    module, x = mlp()
    model, expected = mg.from_torch(module, x), module(x[:2])
    module[1] = nn.Tanh()
    assert_close(copy.deepcopy(model)(x[:2]), expected)


def test_a_submodule_can_be_called_and_the_whole_can_be_a_layer():
    module, x = mlp()
    model = mg.from_torch(module, x)
    assert_close(model[0](x), module[0](x))
    program = mg.trace(mg.nn.Sequential({"body": model, "squash": mg.nn.Tanh()}), x)
    scopes = [n.origin.scope for n in program[program.entry].nodes if n.op.name == "linear"]
    assert scopes == [("body", "0"), ("body", "2")]
    model.add_module("2", mg.nn.Linear(8, 2))
    with pytest.raises(mg.MirrorgradError, match="convert it again"):
        model(x)


def test_weights_go_back():
    module, x = cnn()
    model, twin, third = mg.from_torch(module, x), copy.deepcopy(module), copy.deepcopy(module)
    model(x)
    model[0].weight *= 2
    assert model.to_torch() is module and model.to_torch(twin) is twin
    third.load_state_dict({name: torch.as_tensor(v) for name, v in model.state_dict().items()})
    for each in (module, twin, third):
        assert_close(model.eval()(x), each.eval()(x))
    with pytest.raises(mg.MirrorgradError, match="differs"):
        model.to_torch(mlp()[0])


def test_half_precision_is_widened_with_a_warning():
    module, x = mlp()
    with pytest.warns(UserWarning, match="bfloat16 are widened"):
        model = mg.from_torch(module.bfloat16(), x.bfloat16())
    assert_close(model(x), module.float()(x))
    assert_close(model.double()(x), module.double()(x.double()))


def test_names_never_become_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, (module, x) = "a'); open('made', 'w') #\n<b>", mlp()
    holder = type(name, (nn.Sequential,), {})()
    holder.add_module(name, module)
    model = mg.from_torch(holder, x)
    assert next(iter(model.state_dict())) == f"{name}.0.weight"
    assert_close(mg.run(mg.parse(str(mg.trace(model, x))), x.numpy()), module(x))
    assert "<b>" not in mg.draw(holder, x).svg and not list(tmp_path.iterdir())


def test_without_pytorch_the_error_has_the_pip_line():
    code = (
        "import sys, mirrorgrad as mg; assert 'torch' not in sys.modules; "
        "sys.modules['torch'] = None; mg.from_torch(object())"
    )
    assert (
        "pip install torch"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
