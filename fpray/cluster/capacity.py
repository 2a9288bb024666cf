"""What a worker reserves, and how many workers the cluster has room for."""

import math
from typing import NamedTuple

import ray

from fpray.cluster.start import WORKER_BYTES
from fpray.core.errors import JobError
from fpray.core.settings import Resources

NodeResources = dict[str, float]
"""All that one node has, whether free or not, by Ray's names: `CPU`, `GPU` and `memory`."""
ROUNDING = 1e-9
"""Added to a quotient before it is rounded down, as a fraction of a GPU is not exact."""
BYTES_PER_GB = 1e9


class ResourceRequest(NamedTuple):
    """What one worker reserves. The fields are named as the options of Ray's tasks and actors."""

    num_cpus: int
    num_gpus: float
    memory: int = 0

    def amounts(self) -> dict[str, float]:
        """What it asks for, by the names of a node's resources."""
        amounts = {"CPU": self.num_cpus, "GPU": self.num_gpus, "memory": self.memory}
        return {name: amount for name, amount in amounts.items() if amount}

    def describe(self) -> str:
        """The node that it needs, for a message."""
        node = f"a node with {self.num_cpus} CPU and {self.num_gpus:g} GPU free"
        if not self.memory:
            return node
        return f"{node}, and {self.memory / BYTES_PER_GB:.1f} GB"


def alive_nodes() -> list[NodeResources]:
    """The nodes that are up at this moment."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def most_cores() -> int:
    """The cores of the largest node."""
    return int(max(_cores(node) for node in alive_nodes()))


def request_for(resources: Resources, model_bytes: int, nodes: list[NodeResources], embedded: bool) -> ResourceRequest:
    """What a worker reserves: what the job asks for, and otherwise what suits the nodes and the model's size."""
    gpus = resources.gpus
    if gpus is None:
        gpus = 1.0 if any(node.get("GPU") for node in nodes) else 0.0
    cpus = resources.cpus
    if cpus is None and model_bytes and not gpus:
        cpus = _cores_per_copy(model_bytes, max(nodes, key=_cores))
    request = ResourceRequest(cpus or 1, gpus)

    if embedded:
        _refuse_excess(request, nodes[0])
        return request
    if gpus:
        return request
    # On a cluster the nodes that will do the work may not be up yet, so there Ray counts the memory.
    return request._replace(memory=model_bytes)


def room_for(request: ResourceRequest, nodes: list[NodeResources]) -> int:
    """How many such workers the nodes hold, if nothing else runs on them."""
    room = 0
    for node in nodes:
        workers = min(node.get(name, 0) / amount for name, amount in request.amounts().items())
        room += int(workers + ROUNDING)
    return room


def _cores(node: NodeResources) -> float:
    return node.get("CPU", 0)


def _cores_per_copy(model_bytes: int, node: NodeResources) -> int:
    """Where a copy of the model on every core wouldn't fit, fewer copies share the cores."""
    copies = max(1, node["memory"] // (model_bytes + WORKER_BYTES))
    return math.ceil(_cores(node) / copies)


def _refuse_excess(request: ResourceRequest, machine: NodeResources) -> None:
    """An embedded Ray never grows, so waiting for more would be in vain."""
    for key, name, wanted in (("cpus", "CPU", request.num_cpus), ("gpus", "GPU", request.num_gpus)):
        present = machine.get(name, 0)
        if wanted > present:
            raise JobError(f"resources.{key}: a worker asks for {wanted:g}; this machine has {present:g}.")
