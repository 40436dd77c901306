"""`executor="ray"` on a real cluster of two nodes. An actor takes seconds to start, so tests share them."""

import collections
import gc
import importlib.util
import itertools
import os
import random
import shutil
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from ray_helpers import Counting, Troubled

import stoker
from benchmarks.remote.ray_cluster import HOST, kill_node, processes_of, ray_cluster
from stoker import datasets
from stoker import transforms as T
from stoker.base.context import allocate_plainly
from stoker.base.fusion import Unscaled
from stoker.datasets import ImageFolder

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster(1, 1) as cluster:
        yield cluster


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def wait_for_the_end_of(pid):
    deadline = time.monotonic() + 60
    while psutil.pid_exists(pid):
        assert time.monotonic() < deadline, "An actor outlives its loader."
        time.sleep(0.05)


def on_ray(dataset, batch_size=1, **options):
    return stoker.DataLoader(dataset, batch_size, executor="ray", **{"num_workers": 1} | options)


def test_it_starts_no_cluster(cluster, monkeypatch):
    import ray

    ray.shutdown()
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(ConnectionError, match="ray start --head"):
        iter(on_ray(range(3)))
    assert not ray.is_initialized()


def test_a_dataset_that_cannot_travel_is_named(cluster):
    with pytest.raises(TypeError, match="While sending the dataset"):
        iter(on_ray([threading.Lock()]))


@pytest.mark.filterwarnings("ignore:DataLoader worker")
def test_a_sample_that_kills_its_actor_is_named(cluster):
    with pytest.raises(RuntimeError, match=r"was lost on the Ray node .* while loading sample 2"):
        list(on_ray(Troubled(), 1, batch_sampler=[[0, 2, 4]], max_restarts=1))


def test_a_missing_file_names_the_node_and_a_hang_times_out(cluster):
    batches = [[0, 1, 4]]
    loader = on_ray(Troubled(), 1, batch_sampler=batches, on_error="skip", persistent_workers=True)
    assert [indices.tolist() for indices, _ in loader] == [[0, 4]]
    (missing,) = loader.errors
    story = "\n".join(missing.exception.__notes__)
    assert missing.exception.filename == "/no such folder/1.jpg"
    assert f"({HOST}, id " in story and "cannot see this file" in story

    batches[:], loader.timeout = [[0], [4, 3]], 2
    iterator = iter(loader)
    pid = int(next(iterator)[1])
    with pytest.raises(RuntimeError, match=r"(?s)timed out.*loading sample 3.*On the Ray node.*time\.sleep"):
        next(iterator)
    del iterator, loader
    gc.collect()
    wait_for_the_end_of(pid)


@pytest.mark.filterwarnings("ignore:Counting has no state_dict")
def test_a_stream_outlives_its_actor_and_the_scripts_own_code_draws_as_it_does_here(cluster):
    Batch, randint = collections.namedtuple("Batch", "values drawn large pid"), random.randint

    def collate(values):
        return Batch(values, randint(0, 2**60), torch.ones(10**5), os.getpid())

    options = {"collate_fn": collate, "seed": 3}
    expected = [batch[:2] for batch in stoker.DataLoader(Counting(), 8, **options)]
    batches = iter(on_ray(Counting(), 8, **options))
    first = next(batches)
    assert type(first) is Batch and first.large.numpy().flags.writeable
    assert first.pid in {process.pid for process in processes_of(cluster[1])}  # Not on the trainer's node.
    psutil.Process(first.pid).kill()
    with pytest.warns(RuntimeWarning, match="was lost on the Ray node"):
        rest = list(batches)
    assert [batch[:2] for batch in (first, *rest)] == expected
    wait_for_the_end_of(rest[-1].pid)


def test_a_node_that_cannot_run_an_actor_is_named_at_once(cluster, monkeypatch):
    import ray

    from stoker.engine.workers.ray import executor

    class Broken:
        def __init__(self, *_):
            raise ModuleNotFoundError("No module named 'stoker'")

        def name(self, *_):
            pass

        start = run = name

    monkeypatch.setattr(executor, "_RemoteActor", ray.remote(num_cpus=0)(Broken))
    with pytest.raises(RuntimeError, match=r"(?s)cannot start on the Ray node.*No module named 'stoker'"):
        list(on_ray(range(3)))


def test_workers_are_dealt_by_the_nodes_cpus(cluster):
    from stoker.engine.workers.ray.cluster import interleaved

    def order(**cpus):
        nodes = [{"NodeID": name, "Alive": name != "d", "Resources": {"CPU": n}} for name, n in cpus.items()]
        return "".join(interleaved(nodes, "a"))

    assert (order(a=0, b=4, c=2, d=9), order(a=2, b=2), order(a=0, d=1)) == ("bcbbcb", "baba", "a")
    assert on_ray(range(3), num_workers="auto").num_workers == 2
    with pytest.warns(UserWarning, match="no effect with num_workers=0"):
        on_ray(range(3), num_workers=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("size", [(96, 128), (299, 33), (1, 1)])
def test_images_are_finished_wherever_they_lie_unless_a_device_will(cluster, dtype, size):
    from stoker.engine.workers.ray.messages import pack, unpack

    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 3, *size), np.uint8))
    images = Unscaled(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), dtype)
    message = pack({"views": (images,)})
    mean, std = (torch.tensor(each)[:, None, None] for each in (images.mean, images.std))
    same(unpack(message, allocate_plainly, scale=True)["views"][0], ((pixels / 255 - mean) / std).to(dtype))
    same(unpack(message, allocate_plainly)["views"][0].pixels, pixels)


def test_photos_equal_the_local_ones_across_checkpoints_and_the_loss_of_a_node(
    cluster, tmp_path, monkeypatch
):
    import ray

    from stoker.engine.workers.ray import receiver

    rng = np.random.default_rng(0)
    for number in range(64):
        (folder := tmp_path / str(number % 3)).mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (60, 70, 3), np.uint8)).save(folder / f"{number}.jpg")
    steps = [T.RandomResizedCrop(96), T.ToTensor(), T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))]
    dataset, options = ImageFolder(tmp_path, T.Compose(steps)), {"shuffle": True, "seed": 7}
    expected = list(stoker.DataLoader(dataset, 4, **options))
    sizes, unpack = [], receiver.unpack
    monkeypatch.setattr(
        receiver, "unpack", lambda sent, *more: sizes.append(sent[2][0].nbytes) or unpack(sent, *more)
    )

    local = stoker.DataLoader(dataset, 4, **options)
    list(itertools.islice(local, 2))
    with on_ray(dataset, 4, num_workers=2, max_restarts=0, **options) as remote:
        remote.load_state_dict(local.state_dict())
        iterator = iter(remote)
        same(list(itertools.islice(iterator, 3)), expected[2:5])
        local.load_state_dict(remote.state_dict())
        same(list(local), expected[5:])
        actors = [actor for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE"]
        assert len({actor["Address"]["NodeID"] for actor in actors}) == 2

        kill_node(cluster[1])
        with pytest.warns(RuntimeWarning, match="was lost with the Ray node"):
            same(list(iterator), expected[5:])
    stats = remote.stats()
    assert (stats.samples, stats.restarts, stats.usage.native_images) == (56, 1, 56)
    assert stats.cpus == 2
    assert set(sizes) == {4 * 3 * 96 * 96}


def test_the_cluster_listens_on_loopback_alone(cluster):
    pids = {process.pid for process in processes_of(cluster[0])}
    hosts = {c.laddr.ip.removeprefix("::ffff:") for c in psutil.net_connections() if c.pid in pids}
    assert hosts == {HOST}


@pytest.mark.parametrize("a_batch_waits", [False, True])
def test_leaving_the_cluster_under_a_loader_is_an_error_and_no_hang(cluster, monkeypatch, a_batch_waits):
    import ray

    from stoker.engine.workers.ray import receiver

    arrived, unpack = threading.Event(), receiver.unpack
    monkeypatch.setattr(receiver, "unpack", lambda *sent: arrived.set() or unpack(*sent))
    batches = iter(on_ray(range(100)))
    if a_batch_waits:
        assert arrived.wait(120)
    ray.shutdown()
    with pytest.raises(RuntimeError, match=r"ray\.shutdown\(\) has ended"):
        list(batches)
    assert not ray.is_initialized()


@pytest.mark.parametrize("kind", ["records", "packed", "tokens", "shards", "cached photos"])
def test_a_dataset_needs_nothing_of_the_trainers_machine_but_its_files(cluster, tmp_path, kind):
    from stoker.engine.workers.ray.messages import pack, unpack

    (files := tmp_path / "files").mkdir()
    (files / "a.jsonl").write_text("".join(f'{{"input_ids": {[n] * n}}}\n' for n in range(1, 9)))
    np.save(files / "a.npy", np.arange(64, dtype=np.uint16))
    Image.new("RGB", (8, 8), "red").save(files / "a.jpg")
    datasets.write_shards([{"cls": n} for n in range(8)], files / "%d.tar", progress=False)
    index = {"index_dir": tmp_path / "index"}
    records = datasets.RecordDataset(files / "a.jsonl", **index)
    dataset = {
        "records": lambda: records,
        "packed": lambda: datasets.PackedDataset(records, 16, **index),
        "tokens": lambda: datasets.TokenDataset(files / "a.npy", 8),
        "shards": lambda: datasets.TarShards(files / "0.tar", fields=["cls"]),
        "cached photos": lambda: datasets.FileDataset([files / "a.jpg"], transform=T.ToTensor(), cache="1MB"),
    }[kind]()
    expected, message = list(stoker.DataLoader(dataset)), pack(dataset)
    shutil.rmtree(tmp_path / "index")
    same(list(stoker.DataLoader(unpack(message, allocate_plainly))), expected)
    shutil.rmtree(files)
    with pytest.raises(FileNotFoundError, match=r"files.(a\.|0\.tar)"):  # The actor adds the node to this.
        list(stoker.DataLoader(unpack(message, allocate_plainly)))
