"""A Ray cluster on loopback that contacts nothing else, for the benchmarks and the tests.

It uses Ray's `cluster_utils`, since `ray start` adds a node only if it may look up an outward address.
"""

import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

HOST = "127.0.0.1"
# Ray looks for each kind of accelerator whose number it is not told, and for TPUs it asks a metadata server.
_ACCELERATORS = ("FURIOSA", "HPU", "MBLT", "MLU", "NPU", "RBLN", "TPU", "TTNPU", "neuron_cores")
_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # A node's address is loopback, and is not looked up.
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray reports that statistics are off, too. It cannot send anything to a URL of this scheme.
    "RAY_USAGE_STATS_REPORT_URL": "off:",
    "RAY_DATA_USAGE_DISABLED": "1",  # Or Ray Data would ask a Prometheus server for figures.
    "RAY_PROMETHEUS_HOST": "off:",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_enable_metrics_collection": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_kill_idle_workers_interval_ms": "0",  # Ray Data keeps its workers while the others have their turn.
    "RAY_worker_niceness": "0",  # Or they starve beside other tests.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "no_proxy": "*",
}


def processes_of(node: Any) -> list[psutil.Process]:
    """Parents first."""
    found = []
    for infos in node.all_processes.values():
        with suppress(psutil.NoSuchProcess):
            found += [process := psutil.Process(infos[0].process.pid), *process.children(recursive=True)]
    return found


def kill_node(node: Any) -> None:
    """All of its processes at once, as when its machine fails."""
    for process in processes_of(node):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)


@contextmanager
def ray_cluster(*cpus: int, store_bytes: int = 1 << 27) -> Iterator[list[Any]]:
    """A node for each number of CPUs, the head first. Ray reads its settings on import: import it in here."""
    with ExitStack() as stack:
        # Short, since the paths of Ray's sockets lie under it.
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        # Without this file, Ray asks three metadata servers which cloud it is in, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        paths = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        stack.enter_context(mock.patch.dict(os.environ, _SETTINGS | paths))
        # Ray puts its own in their places.
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(setattr, sys, "excepthook", sys.excepthook)

        import ray
        from ray.cluster_utils import Cluster

        if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise RuntimeError(
                "Ray was imported too early, and would look up this machine's outward address."
            )
        cluster, nodes = Cluster(), []
        stack.callback(cluster.global_state.disconnect)
        for count in cpus:
            node = cluster.add_node(
                num_cpus=count,
                resources=dict.fromkeys(_ACCELERATORS, 0),
                object_store_memory=store_bytes,
                node_ip_address=HOST,
                dashboard_agent_listen_port=0,
                include_dashboard=False,
                include_log_monitor=False,
                no_monitor=True,
            )
            stack.callback(kill_node, node)
            nodes.append(node)
        stack.callback(ray.shutdown)
        os.environ["RAY_ADDRESS"] = cluster.address
        yield nodes
