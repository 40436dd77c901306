"""Real torchrun jobs on gloo over loopback. A job runs many checks, and pytest judges what each rank saw."""

import os
import pickle
import socket
import subprocess
import sys
import traceback
from pathlib import Path

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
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
