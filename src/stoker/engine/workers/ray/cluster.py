"""Joining the user's cluster, and choosing a node for each worker."""

import os
from typing import Any

from stoker.base.extras import require

_NO_CLUSTER = (
    'executor="ray" joins a Ray cluster that is running, and found none. Start one with `ray start --head`, '
    "and name it in RAY_ADDRESS or call ray.init(address=...) first."
)

ray = require("ray", "ray")


def join() -> None:
    """Any other call into Ray would start a cluster of its own if there is none."""
    if ray.is_initialized():
        return
    if os.environ.get("RAY_ADDRESS") == "local":
        raise ConnectionError(_NO_CLUSTER)
    try:
        ray.init(address="auto")
    except ConnectionError as error:
        raise ConnectionError(f"{_NO_CLUSTER} Ray says: {error}") from error


def session() -> tuple[str, str] | None:
    """Changes when the program leaves the cluster, which ends its actors."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def cpu_nodes() -> list[str]:
    """A node's id for each CPU of the cluster."""
    join()
    return interleaved(ray.nodes(), ray.get_runtime_context().get_node_id())


def interleaved(nodes: list[dict[str, Any]], trainers: str) -> list[str]:
    """Any run of the list draws on the nodes in proportion to their CPUs. The trainer's yields to others."""
    cpus = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"]}
    places = [
        ((number + 0.5) / count, node == trainers, node)
        for node, count in cpus.items()
        for number in range(count)
    ]
    return [node for *_, node in sorted(places)] or [trainers]


def is_alive(node: str) -> bool:
    return any(each["NodeID"] == node and each["Alive"] for each in ray.nodes())
