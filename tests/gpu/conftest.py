"""The same cases for the second device and for a real GPU, as FPRAY_DEVICE says: `second` or `cuda`.

The second device can't be taken out of a process again, so these tests run in one of their own.
"""

import os
from pathlib import Path
from unittest.mock import patch

import pytest

from fpray.cluster.start import connected
from fpray.core.gpus import name_of, working_gpu

DEVICE = os.environ.get("FPRAY_DEVICE")
if DEVICE is None:
    collect_ignore_glob = ["test_*.py"]
elif DEVICE == "second":
    import second_device


@pytest.fixture(scope="session", autouse=True)
def device():
    assert working_gpu() == DEVICE
    return DEVICE


@pytest.fixture(scope="session")
def device_name(device):
    return name_of(device)


@pytest.fixture
def usage(device):
    """What the second device counts."""
    if device != "second":
        pytest.skip("only the second device counts its waits and limits its memory")
    yield second_device.USAGE
    second_device.USAGE.capacity = float("inf")


@pytest.fixture(scope="session")
def gpu_cluster(device):
    """An embedded Ray with one GPU."""
    variables = {}
    if device == "second":
        variables = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "PYTHONPATH": str(Path(__file__).parent / "startup")}
    with patch.dict(os.environ, variables), connected(None, 2):
        yield
