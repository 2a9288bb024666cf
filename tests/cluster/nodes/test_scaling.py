"""Ray's own autoscaler, on nodes that are processes and GPUs that are only counted."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from support import job, wait_for

import fpray

HEAD = "f" * 51 + "00000"
GROUPS = {
    "ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0},
    "gpu": {"resources": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}, "min_workers": 0, "max_workers": 2},
}
CONFIG = {
    "cluster_name": "fake",
    "max_workers": 2,
    "idle_timeout_minutes": 0.1,
    "provider": {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "head_node_id": HEAD,
        **dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
        "launch_multiple": True,
    },
    "available_node_types": {name: group | {"node_config": {}} for name, group in GROUPS.items()},
    "head_node_type": "ray.head.default",
    "upscaling_speed": 10,
    "file_mounts_sync_continuously": False,
    **{key: [] for key in ("cluster_synced_files", "rsync_exclude", "rsync_filter")},
    **{key: {} for key in ("auth", "docker", "file_mounts")},
    **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
}
GATED = """
import os, time, torch

class Net(torch.nn.Linear):
    def forward(self, x):
        while os.getpid() != {driver} and not os.path.exists({gate!r}):
            time.sleep(0.1)
        return super().forward(x.flatten(1))

def build():
    return Net(784, 10)
"""


@pytest.fixture
def autoscaling(tmp_path):
    (tmp_path / "fake.yaml").write_text(json.dumps(CONFIG))
    fake = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
    fake |= {"RAY_CLOUD_INSTANCE_ID": HEAD, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD}
    line = ["ray", "start", "--head", "--num-cpus=0", "--include-dashboard=false", "--autoscaling-config=fake.yaml"]
    # Nothing stops it but the end of the namespace that these tests run in.
    subprocess.run(line, cwd=tmp_path, env=os.environ | fake, check=True, stdout=subprocess.DEVNULL)


def gpus():
    return sum(node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"])


def test_work_that_needs_gpus_brings_two_from_none_and_lets_them_go(autoscaling, tmp_path):
    (tmp_path / "nets.py").write_text(GATED.format(driver=os.getpid(), gate=str(tmp_path / "gate")))
    model = {"source": f"{tmp_path}/nets.py:build", "input_shape": [1, 28, 28]}
    ray.init("127.0.0.1:6379", log_to_driver=False)
    assert gpus() == 0
    with ThreadPoolExecutor() as pool:
        running = pool.submit(fpray.run, job(1000, model=model, resources={"gpus": 1}), tmp_path / "run")
        try:
            wait_for(lambda: running.done() or (gpus() == 2 and not ray.available_resources().get("GPU")))
            busy = gpus()
        finally:
            (tmp_path / "gate").touch()
        assert running.result().finished and busy == 2
    # While the driver is still connected, so it is not its end that frees them.
    assert wait_for(lambda: gpus() == 0)
    assert fpray.open(tmp_path / "run").sql("SELECT device, errors FROM experiments").fetchall() == [("cpu", 0)]
    ray.shutdown()
