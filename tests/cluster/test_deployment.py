"""The cluster files, against Ray's schema and against what that schema lets pass."""

import re

import pytest
import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from support import ROOT

from fpray.job.file import load

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())


def test_the_cluster_file_is_valid_and_scales_spot_workers_from_zero():
    validate_config(prepare_config(yaml.safe_load(yaml.dump(CLUSTER))))
    assert CLUSTER["provider"].keys() <= {"type", "region", "use_internal_ips", "cache_stopped_nodes"}
    groups = dict(CLUSTER["available_node_types"])
    head = groups.pop(CLUSTER["head_node_type"])
    assert head["resources"] == {"CPU": 0} and "InstanceMarketOptions" not in head["node_config"]
    assert [sorted(group["resources"]) for group in groups.values()] == [["CPU"], ["CPU", "GPU"]]
    assert sum(group["max_workers"] for group in groups.values()) <= CLUSTER["max_workers"]
    for group in groups.values():
        assert 0 == group["min_workers"] < group["max_workers"]
        assert group["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}


def test_the_cluster_is_closed():
    complete = prepare_config(yaml.safe_load(yaml.dump(CLUSTER)))
    assert complete["auth_mode"] == "token" and complete["provider"]["use_internal_ips"]
    assert all(group["node_config"]["SecurityGroupIds"] for group in complete["available_node_types"].values())
    assert complete["available_node_types"]["head"]["node_config"]["IamInstanceProfile"]
    assert "--dashboard-host=127.0.0.1" in " ".join(complete["head_start_ray_commands"])


@pytest.mark.parametrize("name", ["cluster.yaml", "rayjob.yaml"])
def test_no_file_holds_a_secret_or_an_open_address(name):
    assert not re.search(r"0\.0\.0\.0|::/0|hf_\w{20}|AKIA|LoadBalancer|NodePort|\bvalue:", (ROOT / name).read_text())


def test_the_rayjob_runs_a_shipped_job_on_this_ray_with_a_token():
    spec = yaml.safe_load((ROOT / "rayjob.yaml").read_text())["spec"]
    cluster, (group,) = spec["rayClusterSpec"], spec["rayClusterSpec"]["workerGroupSpecs"]
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    assert cluster["authOptions"] == {"mode": "token"} and group["minReplicas"] == 0
    (point,) = load(ROOT / spec["entrypoint"].split()[2].removeprefix("/fpray/")).points
    assert point.resources.gpus == group["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
