"""Real torchrun jobs on gloo over loopback. A job runs many checks, and pytest judges what each rank saw."""

import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import torch.distributed as dist
from start_methods import method_or_skip

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def torchrun(ranks, script, folder, check=True):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}"
    )
    environment = os.environ | OFFLINE
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, *launcher.split(), str(script), str(folder)]
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        try:
            output, _ = job.communicate(timeout=240)
        finally:
            job.terminate()  # torchrun then stops its ranks.
    assert not check or job.returncode == 0, output[-8000:]
    return output


def forked_ranks(size, action):
    """What `action()` gives on each rank of a gloo group. Forking is far quicker than torchrun."""

    def run(rank, folder):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
        Path(folder, str(rank)).write_bytes(pickle.dumps(action()))
        dist.barrier()

    fork = multiprocessing.get_context(method_or_skip("fork"))
    with tempfile.TemporaryDirectory() as folder:
        ranks = [fork.Process(target=run, args=(rank, folder)) for rank in range(size)]
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join()
                assert process.exitcode == 0
        finally:
            for process in ranks:
                process.kill()
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(size)]


def report(checks, folder):
    """On a rank: run the checks, and leave their results in the folder."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    try:
        results = {check.__name__: check(Path(folder)) for check in checks}
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # Tidying up would wait for the other ranks.
    Path(folder, f"rank {rank} of {size}").write_bytes(pickle.dumps(results))


def run_checks(ranks, script, folder):
    """For each check of the script, a list of its results by rank."""
    torchrun(ranks, script, folder)
    results = [pickle.loads(Path(folder, f"rank {rank} of {ranks}").read_bytes()) for rank in range(ranks)]
    return {name: [result[name] for result in results] for name in results[0]}


def lists(batches):
    return [(batch[0] if isinstance(batch, list) else batch).tolist() for batch in batches]


def gathered(ranks):
    """The samples in the order that a gather after each step would give."""
    steps = max(map(len, ranks))
    return [
        n for step in range(steps) for batches in ranks for batch in batches[step : step + 1] for n in batch
    ]


def in_step(ranks):
    return len({len(batches) for batches in ranks}) == 1


def pick(ranks, key):
    return [results[key] for results in ranks]
