"""The time to import Mirrorgrad, and to compile a shallow and a deep MLP with an empty cache."""

import os
import statistics
import subprocess
import sys
import tempfile

IMPORT = """
import time
start = time.perf_counter()
import mirrorgrad
print(time.perf_counter() - start)
"""
FIRST_STEP = """
import sys, time, numpy as np, mirrorgrad as mg
hidden = int(sys.argv[1]) - 1
layers = [part for _ in range(hidden) for part in (mg.nn.Linear(64, 64), mg.nn.ReLU())]
model = mg.nn.Sequential(*layers, mg.nn.Linear(64, 10))
start = time.perf_counter()
mg.Trainer(model, mg.nn.CrossEntropyLoss(), mg.optim.Adam()).update(np.ones((64, 64)), [0] * 64)
print(time.perf_counter() - start)
"""


def median_seconds(script, *args, runs=3):
    def once():
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "MIRRORGRAD_CACHE": cache}
            command = [sys.executable, "-c", script, *args]
            return float(subprocess.run(command, env=environment, capture_output=True).stdout)

    return statistics.median(once() for _ in range(runs))


if __name__ == "__main__":
    print(f"import mirrorgrad: {median_seconds(IMPORT, runs=7):.2f} s")
    shallow, deep = (median_seconds(FIRST_STEP, layers) for layers in ("10", "100"))
    print(f"First step: 10 layers {shallow:.2f} s, 100 layers {deep:.2f} s: {deep / shallow:.2f}x")
