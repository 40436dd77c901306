import multiprocessing
import pickle

import pytest
import torch
from loader_helpers import Counting, Faulty, Noisy, indices

import stoker
from stoker import system
from stoker.base.cpus import usable_cpus
from stoker.engine import autotune


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives the usable CPUs of a 16-CPU machine with these control-group files."""
    monkeypatch.setattr(system, "allowed_cpus", lambda: 16)
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE", "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(name, raising=False)

    def usable(membership="0::/", files=()):
        for name, text in {"membership": membership, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return usable_cpus(tmp_path, tmp_path / "membership")

    return usable


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/app", {"pod/cpu.max": "400000 100000", "pod/app/cpu.max": "800000 100000"}, 4),
        ("3:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "200000", "cpu/job/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "-1", "cpu/job/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_tightest_container_limit_counts(machine, membership, files, cpus):
    assert machine(membership, files) == cpus


def test_local_ranks_share_the_cpus(machine, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert machine() == 4


@pytest.mark.parametrize(
    ("master", "gpus", "cpus"), [("127.0.0.1", 0, 2), ("node-0", 4, 4), ("node-0", 16, 2)]
)
def test_ranks_share_the_cpus_under_a_launcher_that_tells_only_the_world_size(
    machine, monkeypatch, master, gpus, cpus
):
    monkeypatch.setenv("WORLD_SIZE", "8")
    monkeypatch.setenv("MASTER_ADDR", master)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert machine() == cpus


def test_a_loader_that_is_older_than_the_other_ranks_chooses_again(machine, monkeypatch):
    monkeypatch.setattr(autotune, "usable_cpus", machine)
    monkeypatch.setattr(autotune, "_probe", lambda *_: 1.0)
    early, overruled = (stoker.DataLoader(range(4), num_workers="auto", executor="threads") for _ in "12")
    assert early.num_workers == 15
    rebuilt = stoker.DataLoader(range(4), num_workers=early.num_workers, executor="threads")
    overruled.num_workers = 3
    monkeypatch.setenv("WORLD_SIZE", "8")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    loaders = [pickle.loads(pickle.dumps(early)), early, rebuilt, overruled]
    assert [(len(list(loader)), loader.num_workers) for loader in loaders] == [(4, 2), (4, 2), (4, 2), (4, 3)]


def test_cpus_that_slurm_has_shared_out_are_not_divided_again(machine, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "8")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "12")
    assert machine() == 12


def test_a_daemon_process_stays_inline(eight_cpus, monkeypatch):
    eight_cpus(1.0)
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert stoker.DataLoader(Noisy(100), num_workers="auto").num_workers == 0


@pytest.fixture
def eight_cpus(monkeypatch):
    """Sets what a batch seems to cost, whatever it takes on the machine that runs the test."""
    monkeypatch.setattr(autotune, "usable_cpus", lambda: 8)
    return lambda seconds: monkeypatch.setattr(autotune, "_probe", lambda *_: seconds)


@pytest.mark.parametrize(
    ("size", "seconds", "persistent", "workers"),
    [(10_000, 1e-4, True, 0), (10_000, 0.02, False, 7), (8, 0.002, False, 0), (8, 0.002, True, 7)],
)
@pytest.mark.fork
def test_it_stays_inline_where_workers_would_be_slower(eight_cpus, size, seconds, persistent, workers):
    eight_cpus(seconds)
    loader = stoker.DataLoader(Noisy(size), 4, num_workers="auto", persistent_workers=persistent)
    assert loader.num_workers == workers


def test_a_stream_that_may_not_split_itself_is_not_doubled(eight_cpus):
    assert stoker.DataLoader(Counting(8), num_workers="auto").num_workers == 0


@pytest.mark.parametrize("dataset", [Noisy(12), stoker.TensorDataset(torch.arange(12))])
def test_trying_the_dataset_changes_no_draw(dataset, monkeypatch):
    monkeypatch.setattr(autotune, "usable_cpus", lambda: 2)

    def order(workers):
        torch.manual_seed(0)
        return indices(stoker.DataLoader(dataset, 4, shuffle=True, num_workers=workers))

    assert order("auto") == order(0)


def test_a_bad_sample_fails_the_loop_and_not_the_choice(monkeypatch):
    monkeypatch.setattr(autotune, "usable_cpus", lambda: 2)
    loader = stoker.DataLoader(Faulty(8, {0}), 4, num_workers="auto")
    with pytest.raises(ValueError, match="sample 0"):
        list(loader)
