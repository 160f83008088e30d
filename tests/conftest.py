import os

import pytest
from hypothesis import HealthCheck, settings

import anftrace

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=50, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _empty_stack():
    yield
    anftrace.clear()
