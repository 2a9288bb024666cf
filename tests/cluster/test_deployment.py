"""The cluster files and the image, against Ray's schema, commands and autoscaler, and the fpray that they run.

Nothing here starts Ray, or runs any command of theirs.
"""

import re
import shlex
import tomllib

import kubernetes_validate
import pytest
import typer
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.resource_demand_scheduler import get_bin_pack_residual
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts import scripts
from support import ROOT

from fpray.cli.commands import app
from fpray.cluster.capacity import request_for
from fpray.core.uris import is_uri
from fpray.job.file import load

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
AWS_PROVIDER_KEYS = {"type", "region", "availability_zone", "use_internal_ips", "cache_stopped_nodes"}
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


@pytest.fixture
def aws():
    """`cluster.yaml` with Ray's defaults filled in, as `ray up` sees it."""
    return prepare_config(read("cluster.yaml"))


@pytest.fixture
def rayjob():
    return read("rayjob.yaml")["spec"]


@pytest.fixture
def kubernetes(rayjob):
    """What Ray's autoscaler makes of `rayjob.yaml`, in the form of a cluster file."""
    metadata = {"name": "fpray", "namespace": "default"}
    return _derive_autoscaling_config_from_ray_cr({"metadata": metadata, "spec": rayjob["rayClusterSpec"]})


@pytest.fixture(params=["aws", "kubernetes"])
def cluster(request):
    return request.getfixturevalue(request.param)


def head_of(cluster):
    return cluster["available_node_types"][cluster["head_node_type"]]


def worker_types(cluster):
    node_types = cluster["available_node_types"]
    return {name: node_type for name, node_type in node_types.items() if name != cluster["head_node_type"]}


def node_types_for(job_file, cluster):
    """Those in which Ray's autoscaler can place a worker of this job, as it asks for one while only the head is up."""
    (point,) = load(job_file).points
    request = request_for(point.resources, 0, [head_of(cluster)["resources"]], embedded=False)
    fitting = []
    for name, node_type in cluster["available_node_types"].items():
        unplaced, _ = get_bin_pack_residual([node_type["resources"]], [request.amounts()])
        if not unplaced:
            fitting.append(name)
    return fitting


def ray_start_options(commands):
    """The options of the one `ray start` among these shell commands, as Ray's own parser reads them."""
    (line,) = re.findall(r"ray start (.*)", "\n".join(commands))
    return scripts.start.make_context("start", shlex.split(line)).params


def test_ray_accepts_the_file(cluster):
    validate_config(cluster)


def test_the_limits_agree_and_an_idle_cluster_has_no_workers(cluster):
    """Ray's schema lets a minimum above its maximum pass."""
    node_types = worker_types(cluster).values()
    assert all(0 == node_type["min_workers"] < node_type["max_workers"] for node_type in node_types)
    assert sum(node_type["max_workers"] for node_type in node_types) <= cluster["max_workers"]


def test_no_provider_key_is_misspelt(aws):
    """Ray's schema lets any pass."""
    assert aws["provider"].keys() <= AWS_PROVIDER_KEYS


def test_only_the_workers_without_a_gpu_are_spot_machines(aws):
    node_types = aws["available_node_types"]
    assert [name for name in node_types if "InstanceMarketOptions" in node_types[name]["node_config"]] == ["cpu"]


@pytest.mark.parametrize(("job", "node_types"), [("quickstart", ["cpu", "gpu"]), ("llama-3.1", ["gpu"])])
def test_the_workers_of_a_shipped_job_fit_a_node_type_and_never_the_head(aws, job, node_types):
    assert node_types_for(ROOT / "jobs" / f"{job}.yaml", aws) == node_types


def test_the_entrypoint_is_a_command_whose_job_fits_and_whose_results_outlive_the_cluster(rayjob, kubernetes):
    program, name, *arguments = shlex.split(rayjob["entrypoint"])
    assert program in PROJECT["scripts"]
    options = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    assert is_uri(options["out"])
    job_file = ROOT / options["job"].removeprefix("/fpray/")  # The image has the repository there.
    assert node_types_for(job_file, kubernetes) == list(worker_types(kubernetes))


def test_the_workers_join_the_port_that_the_head_opens(aws):
    head = ray_start_options(aws["head_start_ray_commands"])
    worker = ray_start_options(aws["worker_start_ray_commands"])
    assert head["head"] and head["autoscaling_config"]
    assert worker["address"] == f"$RAY_HEAD_IP:{head['port']}"


@pytest.mark.parametrize("name", ["cluster.yaml", "Dockerfile"])
def test_all_that_a_node_installs_is_pinned_to_a_version_that_fpray_accepts(name, rayjob):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(line.split("==")[0]): line.split("==")[1] for line in lines if line[0] != "#"}
    (extras,) = re.findall(r"--constraint \S*constraints.txt \S+\[(\S+)\]", (ROOT / name).read_text())
    of_extras = [line for extra in extras.split(",") for line in PROJECT["optional-dependencies"][extra]]
    for wanted in map(Requirement, [*PROJECT["dependencies"], *of_extras]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier
    assert rayjob["rayClusterSpec"]["rayVersion"] == pins["ray"]


def test_the_image_copies_files_that_exist_and_that_the_builder_is_sent():
    sent = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    copied = {source for line in re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.M) for source in line.split()}
    assert copied == sent and all((ROOT / source).exists() for source in copied)
    assert {PROJECT["readme"], *PROJECT["license-files"]} <= copied


def test_kubernetes_accepts_the_pods(rayjob):
    """No package has KubeRay's own schema, most of which is that of a pod."""
    cluster = rayjob["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"]
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
        (container,) = pod["spec"]["containers"]
        assert "ephemeral-storage" in container["resources"]["limits"]


def test_the_aws_cluster_is_closed(aws):
    assert aws["auth_mode"] == "token" and aws["provider"]["use_internal_ips"]
    assert all(node_type["node_config"]["SecurityGroupIds"] for node_type in aws["available_node_types"].values())
    assert head_of(aws)["node_config"]["IamInstanceProfile"]
    assert "--dashboard-host=127.0.0.1" in " ".join(aws["head_start_ray_commands"])


def test_the_kubernetes_cluster_asks_for_a_token(rayjob):
    assert rayjob["rayClusterSpec"]["authOptions"] == {"mode": "token"}


@pytest.mark.parametrize("name", ["cluster.yaml", "rayjob.yaml"])
def test_no_file_holds_a_secret_or_an_open_address(name):
    assert not re.search(r"0\.0\.0\.0|::/0|hf_\w{20}|AKIA|LoadBalancer|NodePort|\bvalue:", (ROOT / name).read_text())
