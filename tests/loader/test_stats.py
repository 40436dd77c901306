import dataclasses
import itertools
import threading

import pytest
import torch
from dataset_helpers import write_photos
from loader_helpers import HOMES, Faulty, Killer

import stoker
from stoker import datasets, stats
from stoker import transforms as T
from stoker.engine import epoch, recorder
from stoker.engine.workers import fetch, worker

STEPS = [T.RandomResizedCrop(16), T.ToTensor()]


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path)


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when a test says so."""
    now = [0.0]
    for module in (epoch, fetch, recorder, worker):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    return now


class Costly(stoker.Dataset):
    def __init__(self, clock, costs):
        self.clock, self.costs = clock, costs

    def __len__(self):
        return len(self.costs)

    def __getitem__(self, index):
        self.clock[0] += self.costs[index]
        return index


def test_the_figures_add_up(clock):
    def collate(samples):
        clock[0] += 1
        return samples

    loader = stoker.DataLoader(Costly(clock, [1, 1, 9, 1, 3, 1]), 3, collate_fn=collate)
    for _ in loader:
        clock[0] += 11
    report = loader.stats()
    assert (report.samples, report.batches, report.seconds, report.waiting_seconds) == (6, 2, 40, 18)
    assert (report.samples_per_second, report.waiting_share) == (0.15, 0.45)
    assert (report.stages["fetch"], report.stages["collate"]) == (16, 2)
    assert [(slow.index, slow.seconds) for slow in report.slowest[:2]] == [(2, 9), (4, 3)]


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("fuse", [True, False])
def test_photos_report_their_stages_and_files(photos, home, fuse):
    loader = stoker.DataLoader(datasets.ImageFolder(photos, T.Compose(STEPS)), 6, fuse=fuse, **HOMES[home])
    list(loader)
    report = loader.stats()
    assert (report.samples, report.batches) == (12, 2)
    assert report.stages["decode"] > 0 and report.stages["transform"] > 0
    assert (report.stages["hand-over"] > 0) == (home == "processes")
    assert all(slow.file == loader.dataset.samples[slow.index][0] for slow in report.slowest)


def test_each_epoch_counts_its_own_cache_hits(photos):
    loader = stoker.DataLoader(datasets.ImageFolder(photos, T.Compose(STEPS), cache="1MB"), 4, num_workers=2)
    counts = [(list(loader), loader.stats())[1] for _ in range(2)]
    assert [(report.cache_hits, report.cache_misses) for report in counts] == [(0, 12), (12, 0)]


def test_restarts_and_bad_samples_are_counted(tmp_path):
    loader = stoker.DataLoader(Killer(8, {3}, tmp_path), 2, num_workers=1)
    with pytest.warns(RuntimeWarning):
        list(loader)
    assert loader.stats().restarts == 1
    loader = stoker.DataLoader(Faulty(8, {1, 5}), 2, on_error="skip")
    list(loader)
    assert (loader.stats().errors, loader.stats().samples) == (2, 6)


def figures(**changes):
    stages = dict.fromkeys(["read", "decode", "transform", "fetch", "collate", "hand-over"], 0.1)
    stages |= changes.pop("stages", {})
    return dataclasses.replace(stats.Stats(640, 10, 1.0, 0.8, stages, (), 0, 0, 0, 0, 4, 4), **changes)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"batches": 0}, "Nothing has been loaded"),
        ({"waiting_seconds": 0.02}, "not the bottleneck"),
        ({"startup_seconds": 0.79}, "The start is"),
        ({"seconds": 5.0, "waiting_seconds": 5.0, "startup_seconds": 4.0}, "The start is"),
        ({"seconds": 10.0, "waiting_seconds": 8.0}, "Look at the sampler"),
        ({"stages": {"fetch": 5}}, "concurrency=32"),
        ({"restarts": 1}, "Workers died"),
        ({"batches": 10_000}, "larger batch_size"),
        ({"num_workers": 1}, "Raise num_workers from 1: there are 4 CPUs"),
        ({"stages": {"read": 5}}, "Storage is slow"),
        ({"stages": {"decode": 5}}, "Set cache="),
        ({"stages": {"decode": 5}, "cache_misses": 3}, "still filling"),
        ({"stages": {"transform": 5}}, "explain()"),
        ({"stages": {"collate": 5}}, "collate_fn"),
        ({"stages": {"hand-over": 5}, "num_workers": 1}, "many small objects"),
    ],
)
def test_the_last_line_is_advice_that_follows_from_the_figures(changes, advice):
    assert advice in str(figures(**changes)).splitlines()[-1]


def test_a_file_name_stays_text_in_a_notebook():
    page = figures(slowest=(stats.SlowSample(1.0, 7, "<script>.jpg"),))._repr_html_()
    assert "&lt;script&gt;.jpg" in page and "<script>" not in page


@pytest.mark.parametrize("home", HOMES)
def test_stages_show_by_name_in_the_profiler(photos, home):
    loader = stoker.DataLoader(datasets.ImageFolder(photos, T.Compose(STEPS)), 6, **HOMES[home])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        list(loader)
    names = {event.name.split()[0] for event in profile.events()}
    assert names >= {"stoker::wait", "stoker::decode", "stoker::transform"}


def test_threads_wait_for_storage_side_by_side():
    everyone = threading.Barrier(32, timeout=60)

    class Remote(stoker.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, index):
            everyone.wait()
            return index

    loader = stoker.DataLoader(Remote(), num_workers=32, executor="threads", collate_fn=list)
    assert list(itertools.chain(*loader)) == list(range(64))
