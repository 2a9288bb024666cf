"""What a worker reserves, and how many of them the cluster has room for."""

import math

import ray

from fpray.cluster.pools import Needs
from fpray.cluster.start import WORKER_BYTES
from fpray.core.errors import JobError
from fpray.core.work import Work


def nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def most_cores() -> int:
    return int(max(node.get("CPU", 0) for node in nodes()))


def needs_of(work: Work, embedded: bool) -> Needs:
    cpus, gpus = work.resources.cpus, work.resources.gpus
    if gpus is None:
        gpus = float(any(node.get("GPU") for node in nodes()))
    if cpus is None and work.program.memory and not gpus:
        # Where a copy of the model on every core wouldn't fit, fewer copies share the cores.
        node = max(nodes(), key=lambda node: node.get("CPU", 0))
        cpus = math.ceil(node.get("CPU", 0) / max(1, node["memory"] // (work.program.memory + WORKER_BYTES)))
    # On a cluster the nodes that will do the work may not be up yet, so there Ray counts the memory.
    needs = Needs(cpus or 1, gpus, 0 if embedded or gpus else work.program.memory)
    for name, amount in zip(("CPU", "GPU"), needs[:2], strict=True):
        if embedded and amount > (there := nodes()[0].get(name, 0)):
            raise JobError(f"resources.{name.lower()}s: a worker asks for {amount:g}; this machine has {there:g}.")
    return needs


def room_for(needs: Needs) -> int:
    def on(node: dict[str, float]) -> float:
        by_gpu = node.get("GPU", 0) / needs.num_gpus if needs.num_gpus else math.inf
        return min(
            node.get("CPU", 0) / needs.num_cpus,
            by_gpu,
            node.get("memory", 0) / needs.memory if needs.memory else math.inf,
        )

    return sum(int(on(node) + 1e-9) for node in nodes())
