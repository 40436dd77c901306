"""Any order of calls on a loader gives what a simple model of its epochs gives."""

import contextlib
import dataclasses
import io
import itertools
import random
import sys
import warnings

import pytest
import torch
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from rank_helpers import forked_ranks

import stoker

SIZE, BATCH_SIZE = 16, 2


def order(epoch):
    return [100 * epoch + index for index in random.Random(epoch).sample(range(SIZE), SIZE)]


class Epochal:
    """A sampler whose indices show the epoch that it was told."""

    told = 0

    def set_epoch(self, epoch):
        self.told = epoch

    def __iter__(self):
        return iter(order(self.told))


class Stream(Epochal, stoker.IterableDataset):
    """With `ballast`, its state is too large to be taken after every batch."""

    def __init__(self, ballast):
        self.ballast = ballast

    def __iter__(self):
        return Reader(list(stoker.shard(order(self.told))), self.ballast)


@dataclasses.dataclass
class Reader:
    left: list
    ballast: int

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop(0)

    def state_dict(self):
        return {"left": list(self.left), "ballast": "x" * self.ballast}

    def load_state_dict(self, state):
        self.left = state["left"]


@dataclasses.dataclass
class Place:
    epoch: int
    done: int = 0
    is_loaded: bool = False


class Machine(RuleBasedStateMachine):
    def __init__(self, ballast, rank, ranks, **options):
        super().__init__()
        self.ballast, self.rank, self.ranks, self.options = ballast, rank, ranks, options
        self.loader, self.own = self.make()
        self.iterator, self.saved = None, []
        # The model: where the next iterator starts, and where the newest that has moved stands.
        self.next, self.running, self.has_moved = Place(0), None, False
        self.offset = 0

    def make(self):
        own = Epochal() if self.ballast is None else Stream(self.ballast)
        data = {"dataset": range(10_000), "sampler": own} if self.ballast is None else {"dataset": own}
        options = {"seed": 0, "fuse": False, "distributed": self.ranks > 1, **data, **self.options}
        return stoker.DataLoader(batch_size=BATCH_SIZE, **options), own

    def batches(self, epoch):
        def cut(samples):
            return [samples[start : start + BATCH_SIZE] for start in range(0, len(samples), BATCH_SIZE)]

        if self.ballast is None:
            return cut(order(epoch))[self.rank :: self.ranks]
        readers = max(self.options.get("num_workers", 0), 1) * self.ranks
        shares = [cut(order(epoch)[reader::readers]) for reader in range(self.rank, readers, self.ranks)]
        return [batch for turn in zip(*shares, strict=True) for batch in turn]

    @rule()
    def iterate(self):
        self.iterator, self.running, self.has_moved = iter(self.loader), None, False

    @precondition(lambda self: self.iterator is not None)
    @rule(count=st.sampled_from([2, 3, 4, 8, 9]), interrupt=st.none() | st.integers(0, 60))
    def step(self, count, interrupt):
        for left in reversed(range(count)):
            try:
                # Ranks that are interrupted at different points would wait for each other.
                with interrupted(None if left or self.ranks > 1 else interrupt):
                    batch = next(self.iterator, None)
            except KeyboardInterrupt:
                self.iterator = None
                return
            if not self.has_moved:
                self.place = self.running = dataclasses.replace(self.next)
                self.next, self.has_moved = Place(self.next.epoch + 1), True
            expected = self.batches(self.place.epoch)[self.place.done :]
            assert (batch if batch is None else batch.tolist()) == next(iter(expected), None)
            self.place.done += bool(expected)
        if interrupt is not None:  # Whether it came in time may depend on the workers, and no later rule may.
            self.iterator = None

    @precondition(lambda self: self.iterator is not None)
    @rule()
    def leave(self):
        self.iterator = None

    @rule(epoch=st.integers(0, 3), where=st.sampled_from(["loader", "own", "framework"]))
    def set_epoch(self, epoch, where):
        loader = self.loader
        shown = loader.sampler if hasattr(loader.sampler, "source") else loader.batch_sampler.sampler
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            {"loader": loader, "own": self.own, "framework": shown}[where].set_epoch(epoch)
        if where != "loader" and epoch == 0 and self.next.is_loaded:
            self.offset = self.next.epoch  # Fabric's count begins anew.
        if where == "loader" or epoch + self.offset != self.next.epoch:
            self.offset = 0
            if epoch != self.next.epoch:
                assert caught or not self.next.done, "A loaded position was dropped silently."
                self.next = Place(epoch)
                return
        assert not caught

    @rule()
    def save(self):
        file = io.BytesIO()
        torch.save(self.loader.state_dict(), file)
        state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        place = self.running or self.next
        if self.running and place.done == len(self.batches(0)):
            # Only a stream whose iterator is gone may not know that it has ended.
            is_unknown = self.ballast is not None and self.iterator is None and state["progress"]
            place = place if is_unknown else self.next
        assert state["epoch"] == place.epoch
        resumed, _ = self.make()
        resumed.load_state_dict(state)
        assert [batch.tolist() for batch in resumed] == self.batches(place.epoch)[place.done :]
        self.saved.append((state, Place(place.epoch, place.done, True)))

    @precondition(lambda self: self.saved)
    @rule(which=st.integers(0, 3))
    def load(self, which):
        state, self.next = self.saved[-1 - which % len(self.saved)]
        self.loader.load_state_dict(state)
        self.running, self.offset = None, 0

    def teardown(self):
        self.loader.close()


@contextlib.contextmanager
def interrupted(after):
    """Raise as Ctrl-C does, at one of the points in Stoker where Python looks for signals."""
    points = itertools.count()

    def watch(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith("stoker") and frame.f_code.co_name != "__del__"
        if event in ("call", "c_return") and is_ours and next(points) == after:
            raise KeyboardInterrupt

    sys.setprofile(None if after is None else watch)
    try:
        yield
    finally:
        sys.setprofile(None)


def check(examples, ballast, rank=0, ranks=1, **options):
    limits = settings(
        max_examples=examples, stateful_step_count=25 if examples > 2 else 12, phases=[Phase.generate]
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "A look at one batch|.*drops the rest|.*sparse")
        run_state_machine_as_test(lambda: Machine(ballast, rank, ranks, **options), settings=limits)


KINDS = {"map": None, "stream": 0, "stream with a large state": 50_000}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("examples", "options"),
    [
        (40, {}),
        (15, {"num_workers": 2, "executor": "threads"}),
        (2, {"num_workers": 2, "executor": "processes"}),
    ],
    ids=["inline", "threads", "processes"],
)
def test_one_process_follows_the_model(kind, examples, options):
    check(examples, KINDS[kind], **options)


def test_persistent_workers_follow_the_model():
    check(15, None, num_workers=2, executor="threads", persistent_workers=True)


@pytest.mark.parametrize("kind", KINDS)
def test_two_ranks_follow_the_model(kind):
    def on_a_rank():
        rank = torch.distributed.get_rank()
        check(4, KINDS[kind], rank, 2)
        check(3, KINDS[kind], rank, 2, num_workers=2, executor="threads")

    forked_ranks(2, on_a_rank)


@pytest.mark.parametrize("ballast", KINDS.values())
def test_an_interrupt_at_any_point_counts_no_batch(ballast):
    for point in itertools.count():
        machine = Machine(ballast, 0, 1)
        machine.iterate()
        machine.step(2, point)
        machine.save()
        if machine.running.done == 2:
            break
    assert point > 30


def test_a_look_at_a_loaded_epoch_is_not_silent():
    loader = stoker.DataLoader(range(8), 2, seed=0)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    next(iter(loader))
    with pytest.warns(UserWarning, match="drops the rest of epoch 0"):
        iter(loader)


@pytest.mark.parametrize("epoch", [0, 3])
def test_a_sampler_that_is_set_to_one_epoch_again_repeats_it(epoch):
    sampler = torch.utils.data.DistributedSampler(range(20), 1, 0)
    sampler.set_epoch(epoch)
    expected, loader = [list(sampler)], stoker.DataLoader(range(20), 20, sampler=sampler, seed=0)
    for _ in range(3):  # The first time, it was set before there was a loader.
        assert [batch.tolist() for batch in loader] == expected
        sampler.set_epoch(epoch)


def test_two_loaders_do_not_set_each_others_epoch():
    sampler = Epochal()
    one, other = (stoker.DataLoader(range(1000), SIZE, sampler=sampler, seed=0) for _ in range(2))
    epochs = [next(iter(loader)).tolist() for loader in (one, one, one, other, one, other)]
    assert epochs == [order(epoch) for epoch in (0, 1, 2, 0, 3, 1)]


@pytest.mark.parametrize("steps", [3, 8, 11, 16, 21])
@pytest.mark.parametrize("kind", ["shuffle", "distributed sampler", "stream"])
def test_fabric_resumes_exactly_though_it_counts_epochs_from_zero(kind, steps):
    fabric = pytest.importorskip("lightning.fabric").Fabric(accelerator="cpu")

    def make():
        if kind == "stream":
            return stoker.DataLoader(Stream(0), BATCH_SIZE, seed=0)
        if kind == "shuffle":
            return stoker.DataLoader(range(SIZE), BATCH_SIZE, shuffle=True, seed=0)
        return stoker.DataLoader(
            range(SIZE), BATCH_SIZE, sampler=stoker.DistributedSampler(range(SIZE), 1, 0)
        )

    def run(loader):
        wrapped = fabric.setup_dataloaders(loader)
        return (batch.tolist() for _ in itertools.count() for batch in wrapped)

    first, second = make(), make()
    batches = run(first)
    list(itertools.islice(batches, steps))
    second.load_state_dict(first.state_dict())
    assert list(itertools.islice(run(second), 20)) == list(itertools.islice(batches, 20))


@pytest.mark.parametrize("seed", [None, 0])
def test_an_interrupt_inside_a_sampler_loses_nothing_silently(seed):
    class Shuffled:
        def __init__(self, interrupted_at=None):
            self.interrupted_at = interrupted_at

        def __iter__(self):
            for place, index in enumerate(random.sample(range(40), 40)):
                if place == self.interrupted_at:
                    raise KeyboardInterrupt
                yield index

    first, second = (stoker.DataLoader(range(40), 4, sampler=Shuffled(at), seed=seed) for at in (20, None))
    seen = []
    with pytest.raises(KeyboardInterrupt):
        seen.extend(first)
    second.load_state_dict(first.state_dict())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seen.extend(second)
    if seed is None:
        assert "may be lost or repeated" in str(caught[0].message)
    else:
        assert (sorted(torch.cat(seen).tolist()), caught) == (list(range(40)), [])
