"""What a worker reserves on nodes of a known size, and how a wait for a node goes."""

import pytest

from fpray.cluster.capacity import ResourceRequest, request_for, room_for
from fpray.cluster.waiting import ResourceWait
from fpray.core.errors import JobError, RunError
from fpray.core.settings import Resources

GB = 10**9
HEAD = {"memory": 8 * GB}
CPU_NODE = {"CPU": 16, "memory": 64 * GB}
GPU_NODE = {"CPU": 16, "GPU": 1, "memory": 64 * GB}


@pytest.mark.parametrize(
    ("resources", "model_bytes", "nodes", "embedded", "expected"),
    [
        ({}, 0, [CPU_NODE], True, (1, 0, 0)),
        ({}, 30 * GB, [HEAD, CPU_NODE, GPU_NODE], False, (1, 1, 0)),
        ({"gpus": 0}, 0, [GPU_NODE], True, (1, 0, 0)),
        ({"gpus": 0.5}, 0, [HEAD], False, (1, 0.5, 0)),
        ({}, 30 * GB, [CPU_NODE], True, (8, 0, 0)),
        ({}, 100 * GB, [CPU_NODE], True, (16, 0, 0)),
        ({}, 30 * GB, [HEAD, CPU_NODE], False, (8, 0, 30 * GB)),
        ({}, 30 * GB, [HEAD], False, (1, 0, 30 * GB)),
        ({"cpus": 2}, 30 * GB, [CPU_NODE], True, (2, 0, 0)),
    ],
)
def test_a_request_suits_the_job_the_model_and_the_nodes(resources, model_bytes, nodes, embedded, expected):
    assert request_for(Resources(**resources), model_bytes, nodes, embedded) == expected


@pytest.mark.parametrize(("key", "amount", "present"), [("cpus", 17, 16), ("gpus", 1, 0)])
def test_an_embedded_ray_refuses_more_than_its_machine_has(key, amount, present):
    with pytest.raises(JobError, match=f"resources.{key}: a worker asks for {amount}; this machine has {present}"):
        request_for(Resources(**{key: amount}), 0, [CPU_NODE], embedded=True)


@pytest.mark.parametrize(("asked", "room"), [((3, 0), 10), ((1, 0.1), 10), ((1, 0, 30 * GB), 4), ((17, 0), 0)])
def test_the_scarcest_resource_of_each_node_sets_the_room(asked, room):
    assert room_for(ResourceRequest(*asked), [HEAD, CPU_NODE, GPU_NODE]) == room


@pytest.mark.parametrize(("fits_a_node", "seconds"), [(False, [1, 62, 123]), (True, [16, 77, 138])])
def test_a_wait_is_mentioned_once_a_minute_and_given_up_at_its_limit(fits_a_node, seconds):
    wait = ResourceWait(0, lambda: None)
    assert [now for now in range(1, 151) if wait.lacking("a node", 150, fits_a_node, now)] == seconds
    with pytest.raises(RunError, match="For 150 s the cluster has not had a node"):
        wait.lacking("a node", 150, fits_a_node, now=151)


def test_a_second_wait_is_timed_and_mentioned_anew():
    wait = ResourceWait(0, lambda: None)
    wait.lacking("a node", 10, fits_a_node=False, now=9)
    wait.reset(now=10)
    waiting = wait.lacking("a node", 10, fits_a_node=False, now=12)
    assert waiting.message == "Waiting for a node, for at most 8 s more."
