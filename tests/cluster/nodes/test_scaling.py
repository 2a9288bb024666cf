"""Ray's own autoscaler, on nodes that are processes and whose GPU is the second device."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from language import save_sparsify, tiny, tokenizer
from ray._private.state import actors
from support import ROOT, command, job, saved, wait_for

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
        "module": "cloud.Cloud",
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
CLOUD = """
import pathlib
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider

class Cloud(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *arguments):
        if pathlib.Path(__file__).with_name("sold-out").exists():
            raise RuntimeError("VcpuLimitExceeded: your limit is 0")
        return super().create_node_with_resources_and_labels(*arguments)
"""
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


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    """It has no machine while its folder has the file `sold-out`."""
    folder = tmp_path_factory.mktemp("cloud")
    (folder / "fake.yaml").write_text(json.dumps(CONFIG))
    (folder / "cloud.py").write_text(CLOUD)
    fake = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
    fake |= {"RAY_CLOUD_INSTANCE_ID": HEAD, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD}
    fake["PYTHONPATH"] = f"{folder}:{ROOT / 'tests' / 'gpu' / 'startup'}"
    line = ["ray", "start", "--head", "--num-cpus=0", "--include-dashboard=false", "--autoscaling-config=fake.yaml"]
    # Nothing stops it but the end of the namespace that these tests run in.
    subprocess.run(line, cwd=folder, env=os.environ | fake, check=True, stdout=subprocess.DEVNULL)
    ray.init("127.0.0.1:6379", log_to_driver=False)
    yield folder
    ray.shutdown()


def gpus():
    return sum(node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"])


def test_work_that_needs_gpus_brings_two_from_none_and_lets_them_go(cloud, tmp_path):
    (tmp_path / "nets.py").write_text(GATED.format(driver=os.getpid(), gate=str(tmp_path / "gate")))
    model = {"source": f"{tmp_path}/nets.py:build", "input_shape": [1, 28, 28]}
    assert gpus() == 0
    with ThreadPoolExecutor() as pool:
        work = job(1000, model=model, resources={"gpus": 1}, verdict={"sample": 0})
        running = pool.submit(fpray.run, work, tmp_path / "run")
        try:
            wait_for(lambda: running.done() or (gpus() == 2 and not ray.available_resources().get("GPU")))
            busy = gpus()
        finally:
            (tmp_path / "gate").touch()
        assert running.result().finished and busy == 2
    # While the driver is still connected, so it is not its end that frees them.
    assert wait_for(lambda: gpus() == 0)
    assert fpray.open(tmp_path / "run").sql("SELECT device, errors FROM experiments").fetchall() == [("second", 0)]


def test_the_llama_job_brings_a_pool_and_shows_its_progress(cloud, tmp_path, monkeypatch):
    tiny(max_position_embeddings=512).save_pretrained(tmp_path / "lm")
    tokenizer().save_pretrained(tmp_path / "lm")
    save_sparsify(tmp_path / "sae" / "layers.1", gain=30)
    small = [f"model.source={tmp_path}/lm", f"explainer.source={tmp_path}/sae", "explainer.hookpoint=layers.1"]
    small += ["explainer.min_explained_variance=any", "evaluation.texts=0"]
    monkeypatch.setattr("fpray.runner.progress.SECONDS_BETWEEN_LOG_LINES", 0)
    result = command(
        "run", ROOT / "jobs" / "llama-3.1.yaml", "--out", tmp_path / "run", *(f"--set={one}" for one in small)
    )
    assert result.code == 0 and len(re.findall(r"sae: \d+ of 300", result.err)) == 3, result.err
    assert sum(actor["ActorClassName"] == "Worker" for actor in actors().values()) >= 2


@pytest.mark.parametrize(
    ("resources", "reason"),
    [({"gpus": 1}, "The autoscaler says: .* VcpuLimitExceeded: your limit is 0"), ({"cpus": 9}, "no type of node")],
)
def test_when_no_node_comes_the_autoscaler_says_why(cloud, tmp_path, resources, reason):
    wait_for(lambda: gpus() == 0)
    (cloud / "sold-out").touch()
    result = command("run", saved(job(resources=resources | {"wait": 8}), tmp_path), "--out", tmp_path / "run")
    *_, last_line = result.err.splitlines()
    assert result.code == 1 and re.search(f"Waiting for .*{reason}", result.err) and re.search(reason, last_line)
