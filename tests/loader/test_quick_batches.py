"""Under executor="auto", quick fused batches are made in the caller's thread, and are the same."""

import itertools
import threading

import numpy as np
import pytest
import torch

import stoker
from stoker import transforms as T
from stoker.engine.workers.worker import Worker

IMAGES = np.random.default_rng(0).integers(0, 256, (400, 8, 8, 3), np.uint8)


def loader(**options):
    steps = T.Compose([T.RandomCrop(6), T.ToTensor()])
    data = stoker.datasets.ArrayDataset(IMAGES, np.arange(400), transform=steps)
    generator = torch.Generator().manual_seed(0)
    return stoker.DataLoader(data, 2, shuffle=True, num_workers=3, generator=generator, **options)


@pytest.fixture
def takes(monkeypatch):
    """Sets what each task is said to have taken. Returns the batches that the caller has made."""

    def set_seconds(seconds_of):
        here, caller, run = [], threading.get_ident(), Worker.run

        def timed(worker, task):
            result = run(worker, task)
            result.timer.seconds = {"fetch": seconds_of(number := task.number // 2)}
            if threading.get_ident() == caller:
                here.append(number)
            return result

        monkeypatch.setattr(Worker, "run", timed)
        return here

    return set_seconds


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"persistent_workers": True}])
def test_batches_are_the_same_wherever_they_are_made(takes, options):
    def two_epochs(batches):
        return [*batches, *batches]

    expected = two_epochs(loader(executor="threads", **options))
    here = takes(lambda number: 1 if 40 <= number < 60 else 1e-5)
    torch.testing.assert_close(two_epochs(loader(**options)), expected, rtol=0, atol=0)
    assert {35, 40, 199} <= set(here) and not {41, 59} & set(here)


@pytest.mark.parametrize(("seconds", "executor"), [(0.01, "auto"), (1e-5, "threads")])
def test_slow_batches_and_chosen_threads_stay_with_the_threads(takes, seconds, executor):
    here = takes(lambda _: seconds)
    assert len(list(loader(executor=executor))) == 200 and not here


def test_ctrl_c_in_a_quick_batch_reaches_the_loop_and_loses_nothing(takes, monkeypatch):
    here, batches = takes(lambda _: 1e-5), loader(seed=0)
    iterator = iter(batches)
    seen = list(itertools.islice(iterator, 100))
    assert here

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Worker, "_load", interrupt)
        next(iterator)
    resumed = loader(seed=0)
    resumed.load_state_dict(batches.state_dict())
    assert sorted(torch.cat([labels for _, labels in [*seen, *resumed]]).tolist()) == list(range(400))
