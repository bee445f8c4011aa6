import numpy as np
import pytest

import mirrorgrad as mg
from peers import require


@pytest.fixture(autouse=True)
def _seeded():
    mg.seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def torch():
    module = require("torch")
    module.manual_seed(0)
    return module
