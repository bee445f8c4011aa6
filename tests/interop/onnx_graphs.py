"""Small ONNX models for the importer's tests, and ONNX Runtime's answers for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import mirrorgrad as mg


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def parsed(text, opset=18, **initializers):
    """A model from ONNX's own text form."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, array in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def one_node(op, inputs, outputs=1, opset=19, **attrs):
    """The first input is the graph's, and the others are initializers. None leaves one out."""
    names = ["" if x is None else f"in{at}" for at, x in enumerate(inputs)]
    results, first = [f"out{at}" for at in range(outputs)], inputs[0]
    dtype = helper.np_dtype_to_tensor_dtype(first.dtype)
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attrs)],
        op,
        [helper.make_tensor_value_info("in0", dtype, ["n", *first.shape[1:]])],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(np.asarray(x), n) for n, x in zip(names[1:], inputs[1:]) if n],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def runtime_results(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs)})


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_same(results, expected, rtol=1e-4, atol=1e-5):
    for result, wanted in zip(as_tuple(results), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=rtol, atol=atol, strict=True)


def assert_like_runtime(proto, *inputs, symbolic=True):
    """On arrays, and as a program that has been through the text form."""
    model, expected = mg.from_onnx(proto), runtime_results(proto, *inputs)
    assert_same(model(*inputs), expected)
    program = mg.trace(model, *(model.input_types.values() if symbolic else inputs))
    assert_same(mg.run(mg.parse(str(program)), *inputs), expected)
    return program


def assert_gradients_match_differences(proto, *inputs):
    """Along one random direction, for the first input and every parameter together."""
    model, generator = mg.from_onnx(proto).double(), np.random.default_rng(0)

    def total(point):
        results = as_tuple(mg.nn.functional_call(model, point[1], (point[0], *inputs[1:])))
        floats = [y for y in results if y.dtype.kind == "f"]
        return sum(np.sum(y * np.cos(np.arange(y.size)).reshape(y.shape)) for y in floats)

    x, weights = inputs[0].astype(float), {n: p.data for n, p in model.named_parameters()}
    dx = generator.normal(size=x.shape)
    dw = {name: generator.normal(size=w.shape) for name, w in weights.items()}
    ahead, behind = (
        total((x + step * dx, {name: w + step * dw[name] for name, w in weights.items()}))
        for step in (1e-6, -1e-6)
    )
    to_x, to_weights = mg.grad(total)((x, weights))
    slope = np.sum(to_x * dx) + sum(np.sum(to_weights[name] * dw[name]) for name in weights)
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)
