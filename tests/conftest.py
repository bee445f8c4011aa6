import os

import pytest
from hypothesis import HealthCheck, settings

# The test processes already fill the cores. Tests of threads start processes of their own.
os.environ.setdefault("MIRRORGRAD_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["interpreter", "numba"])
def executor(request):
    return request.param
