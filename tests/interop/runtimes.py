"""Running what was exported: on ONNX Runtime, and as C through ctypes."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime

import mirrorgrad as mg
from peers import require_program

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


def session(model):
    content = model if isinstance(model, bytes) else model.read_bytes()
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, options)


def parts(data):
    return () if data is None else data if isinstance(data, tuple) else (data,)


class OnnxStep:
    """Trains as the manual says to."""

    def __init__(self, trainer, folder, x, y):
        self.session, self.state = session(mg.to_onnx(trainer, folder / "step.onnx", x, y)), {}

    def update(self, x, y):
        data = dict(zip([each.name for each in self.session.get_inputs()], parts(x) + parts(y)))
        names = [each.name for each in self.session.get_outputs()]
        new = dict(zip(names, self.session.run(None, data | self.state)))
        loss = new.pop("loss")
        self.state = {name.removesuffix("_new"): array for name, array in new.items()}
        return float(loss)


def compile_c(folder, *arguments, compiler="cc"):
    require_program(compiler)
    done = subprocess.run(
        [shutil.which(compiler), *arguments, "-lm"], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


class CFailure(Exception):
    pass


class CStep:
    def __init__(self, trainer, folder, x, y, optimise="-O0"):
        self.folder = mg.to_c(trainer, folder, x, y)
        sources = ["model.c", "model_weights.c"]
        compile_c(folder, *STRICT, optimise, "-shared", "-fPIC", "-o", "model.so", *sources)
        self.library = ctypes.CDLL(str(folder / "model.so"))
        self.library.model_size.restype = ctypes.c_size_t
        self.memory = np.full(self.library.model_size(), 0xAB, np.uint8)
        self.library.model_init(self.memory.ctypes)
        header = (folder / "model.h").read_text()
        self.macros = {k: int(v) for k, v in re.findall(r"#define MODEL_(\w+) (\d+)", header)}
        self.loss = np.zeros((), "float32" if "float *loss" in header else "float64")

    def call(self, name, inputs, outputs):
        arrays = [np.require(array, requirements="C") for array in inputs] + list(outputs)
        rows = ctypes.c_ssize_t(len(arrays[0]))
        function = getattr(self.library, f"model_{name}")
        if status := function(self.memory.ctypes, rows, *(array.ctypes for array in arrays)):
            raise CFailure(["BAD_BATCH", "BAD_INDEX"][status - 1])

    def update(self, x, y):
        self.call("train_step", parts(x) + parts(y), [self.loss])
        return float(self.loss)

    def predict(self, x, like):
        outputs = [np.full_like(each, 77, order="C") for each in parts(like)]
        self.call("predict", parts(x), outputs)
        return tuple(outputs) if isinstance(like, tuple) else outputs[0]
