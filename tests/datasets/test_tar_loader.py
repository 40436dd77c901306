"""TarShards under Stoker's loader."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision.transforms
from PIL import Image
from torch.testing import assert_close

import stoker
from stoker import DataLoader, datasets
from stoker import transforms as T
from stoker.datasets import TarShards, write_shards

COUNT = 22
READERS = [{}, {"num_workers": 2, "executor": "threads"}, {"num_workers": 2, "executor": "processes"}]


@pytest.fixture
def urls(tmp_path):
    rng = np.random.default_rng(0)
    samples = [(Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)), n) for n in range(COUNT)]
    return write_shards(samples, tmp_path, fields=("jpg", "cls"), max_samples=8, progress=False)


def photos(urls, library=T, shuffle=3):
    steps = library.Compose(
        [library.RandomResizedCrop(8), library.RandomHorizontalFlip(), library.ToTensor()]
    )
    return TarShards(urls, shuffle, fields=("jpg", "cls"), transform=steps)


def labels(batches):
    return [label for _, each in batches for label in each.tolist()]


def test_a_seed_gives_the_same_epochs_on_threads_and_processes(urls):
    threads, processes = (DataLoader(photos(urls), 4, seed=1, **options) for options in READERS[1:])
    first, second = list(threads), list(threads)
    assert_close([list(processes), list(processes)], [first, second], rtol=0, atol=0)
    assert labels(first) != labels(second)
    assert sorted(labels(first)) == sorted(labels(second)) == list(range(COUNT))


@pytest.mark.parametrize("options", READERS)
def test_the_loader_resumes_from_every_step_with_the_same_pixels(urls, options):
    loader = DataLoader(photos(urls), 4, seed=1, **options)
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    following = list(loader)
    for step, state in enumerate(states, 1):
        resumed = DataLoader(photos(urls), 4, seed=1, **options)
        resumed.load_state_dict(state)
        assert_close(list(resumed), list(batches[step:]) or following, rtol=0, atol=0)


def test_the_order_resumes_without_a_seed(urls):
    loader, resumed = (DataLoader(photos(urls), 4, num_workers=2) for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert labels(resumed) == labels(batches)


def test_a_killed_worker_costs_no_sample_of_its_buffer(urls, tmp_path):
    def die_once(label):
        if label == 13 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return label

    shards = photos(urls)
    options = {"num_workers": 2, "executor": "processes", "multiprocessing_context": "fork", "seed": 1}
    expected = list(DataLoader(shards, 2, **options))
    shards.target_transform = die_once
    with pytest.warns(Warning, match="orker"):
        assert_close(list(DataLoader(shards, 2, **options)), expected, rtol=0, atol=0)


@pytest.mark.parametrize("options", READERS)
@pytest.mark.parametrize("cut", [0, 2])
def test_a_cut_shard_follows_on_error(urls, options, cut):
    os.truncate(urls[cut], 100)
    with pytest.raises(OSError, match=f"shard-00000{cut}.tar: it is cut short"):
        list(DataLoader(photos(urls), 4, **options))
    loader = DataLoader(photos(urls, shuffle=0), 4, on_error="skip", **options)
    assert sorted(labels(loader)) == [n for n in range(COUNT) if n // 8 != cut]
    assert [error.file for error in loader.errors] == [urls[cut]]


def test_photos_come_out_of_shards_as_out_of_their_folder(data, tmp_path):
    steps = T.Compose([T.Resize(64), T.CenterCrop(56), T.ToTensor(), T.Normalize([0.5] * 3, [0.2] * 3)])
    urls = write_shards(stoker.Subset(datasets.ImageFolder(data / "photos"), range(0, 200, 17)), tmp_path)
    folder = stoker.Subset(datasets.ImageFolder(data / "photos", steps), range(0, 200, 17))
    shards = TarShards(urls, fields=("jpg", "cls"), transform=steps)
    assert_close(list(DataLoader(shards, 5)), list(DataLoader(folder, 5)), rtol=0, atol=0)


def test_unfused_torchvision_steps_draw_torchvisions_numbers(urls):
    shards = photos(urls, torchvision.transforms, shuffle=0)
    plain = TarShards(urls, fields=("jpg", "cls"), transform=lambda image: shards.transform(image))
    torch.manual_seed(0)
    expected = list(torch.utils.data.DataLoader(plain, 4))
    torch.manual_seed(0)
    assert_close(list(DataLoader(shards, 4, fuse=False)), expected, rtol=0, atol=0)


class Numbers(stoker.IterableDataset):
    def __iter__(self):
        yield from stoker.shard(range(11))


@pytest.mark.filterwarnings("error:.*never asks")
@pytest.mark.parametrize("options", READERS)
def test_one_line_shards_a_users_stream(options):
    assert sorted(DataLoader(Numbers(), None, **options)) == list(range(11))


def test_one_line_shards_a_users_stream_under_torchs_loader():
    assert sorted(torch.utils.data.DataLoader(Numbers(), None, num_workers=2)) == list(range(11))


JOB = """
import json, sys, torch, stoker
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
shards = stoker.datasets.TarShards(sys.argv[1:], 3, fields=["cls"])
seen = {"torch": [each.tolist() for (each,) in torch.utils.data.DataLoader(shards, 2, num_workers=2)]}
for name, mode in {"exact": "exact", "even": True}.items():
    seen[name] = []
    for (each,) in stoker.DataLoader(shards, 2, num_workers=2, distributed=mode):
        seen[name].append(each.tolist())
        if name == "even":
            torch.distributed.barrier()
with open(f"rank{rank}.json", "w") as file:
    json.dump(seen, file)
torch.distributed.destroy_process_group()
"""


def test_two_ranks_with_more_workers_than_shards_see_each_sample_once_and_none_hangs(urls, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} job.py"
    )
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [sys.executable, *command.split(), *urls], cwd=tmp_path, env=environment, check=True, timeout=200
    )
    ranks = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(2)]
    seen = {name: sorted(n for rank in ranks for batch in rank[name] for n in batch) for name in ranks[0]}
    assert seen["torch"] == seen["exact"] == list(range(COUNT))
    assert len(ranks[0]["even"]) == len(ranks[1]["even"])
    assert len(set(seen["even"])) == len(seen["even"]) >= COUNT - 4
