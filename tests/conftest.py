import os
from pathlib import Path

import pytest
import torch
from hub import serving
from hypothesis import settings

from fpray.cluster.start import connected

torch.set_num_threads(1)  # Ray's workers need the other cores, and threads that wait for one another spin.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """The marks that runs leave for `verify` stay out of the developer's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def ray_cluster():
    """One real, embedded Ray, which `fpray.run` joins. Tests of its start and end use a process of their own."""
    environment = dict(os.environ)
    with connected(None, 2):
        # What the start set is for Ray's processes, which have it by now, and not for those that tests start.
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        yield


@pytest.fixture(scope="session")
def reference_data():
    if not (folder := os.environ.get("FPRAY_REFERENCE_DATA")):
        pytest.skip("FPRAY_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def fashion_idx():
    if not (folder := Path("/usr/share/datasets/fashion-mnist")).is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    return folder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback, which this process uses with an empty cache."""
    from huggingface_hub import constants

    with serving(tmp_path / "hub") as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server
