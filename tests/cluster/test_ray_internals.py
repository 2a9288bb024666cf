"""Ray's private parts are where `fpray/cluster/ray_internals.py` expects them, and no other module touches any."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import ray

import fpray

PACKAGE = Path(fpray.__file__).parent
MEND = f"Ray {ray.__version__} has changed. Mend fpray/cluster/ray_internals.py, or bound Ray's version."


def ray_part(name):
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(f"{name} is gone. {MEND}", pytrace=False)


@pytest.mark.parametrize(
    "name",
    [
        "ray._private.node:Node.get_gcs_client",
        "ray._private.node:Node.get_logs_dir_path",
        "ray._private.node:Node.start_api_server",
        "ray._private.ray_constants:MONITOR_LOG_FILE_NAME",
        "ray._private.ray_constants:ENABLE_RAY_CLUSTER",
        "ray._private.utils:get_num_cpus",
        "ray._private.worker:print_to_stdstream",
        "ray._raylet:AuthenticationTokenLoader.instance",
        "ray._raylet:AuthenticationTokenLoader.reset_cache",
    ],
)
def test_the_part_is_there(name):
    ray_part(name)


@pytest.mark.parametrize(
    ("user", "use"),
    [
        ("ray._private.node:Node.start_head_processes", "self.start_api_server("),
        ("ray._private.services:get_node_ip_address", "ray_constants.ENABLE_RAY_CLUSTER"),
        ("ray._private.worker:listen_error_messages", "print_to_stdstream("),
        ("ray._private.worker:connect", "job_config._serialize()"),
        ("ray.job_config:JobConfig._get_proto_job_config", "self._py_driver_sys_path"),
        ("ray.util.queue:Queue.put", "self.actor.put_nowait.remote(item)"),
    ],
)
def test_ray_still_goes_through_the_part(user, use):
    """A stand-in for a part that Ray no longer uses would do nothing, without any error."""
    assert use in inspect.getsource(ray_part(user)), f"{user} no longer has `{use}`. {MEND}"


def test_ray_still_words_the_death_of_a_node_so():
    from fpray.cluster.ray_internals import NODE_DEATH_WORDS

    server = Path(ray_part("ray._private.services:GCS_SERVER_EXECUTABLE")).read_bytes()
    missing = [words for words in NODE_DEATH_WORDS if words.encode() not in server]
    assert not missing, f"Ray's head no longer says {missing}. {MEND}"


def test_no_other_module_touches_a_private_part():
    private = re.compile(r"\bray(\.\w+)*\._(?!_version)|from ray\S* import .*\b_|__ray_")
    touching = [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text())]
    assert touching == ["ray_internals.py"]
