"""Which epoch comes next, and where in it: a state machine, whose state is a `Start`.

    event                     the next start
    set_epoch(n)              epoch n. A loaded position of another epoch goes, with a warning
    announce(n)               the same, for a sampler's `set_epoch`, but see there
    load(checkpoint)          the checkpoint's epoch and position
    begin()                   unchanged: `iter(loader)` alone uses nothing up
    use_up(cursor)            the epoch after the cursor's, once that has given its first batch or has none

A checkpoint describes the newest cursor while that has batches left, and otherwise the next start.
"""

import warnings
from typing import Any, NamedTuple

import torch.utils.data

from stoker.base.listener import EpochListener
from stoker.base.streams import epoch_takers, is_stateful, shards_itself
from stoker.engine.config import Config, State
from stoker.engine.order import checkpoint
from stoker.engine.order.batching import Batching, length_of
from stoker.engine.order.cursor import Cursor
from stoker.engine.order.index_cursor import IndexCursor
from stoker.engine.order.sampler_order import DrawnOrder, ListedOrder, Order
from stoker.engine.order.stream_cursor import StreamCursor
from stoker.engine.seeding import derive_seed
from stoker.samplers.stand_ins import inner_samplers
from stoker.samplers.state import restore_sampler, sampler_state

# Ranks must shuffle alike even without `seed=`. torch's DistributedSampler defaults to the same.
_SHARED_SEED = 0
_UNEVEN = (
    "{name} splits itself over the ranks, which may then take unequal numbers of steps and hang in training. "
    "Give the loader distributed=True for equal steps, or distributed='exact' for evaluation."
)
_REPEATED = (
    "The DistributedSampler gives the same order as in the last epoch. Call its set_epoch() "
    "before each epoch, or use DataLoader(distributed=True), which advances by itself."
)
_DROPPED = (
    "{cause} drops the rest of epoch {epoch}, which load_state_dict() had restored. To resume exactly, load "
    "the checkpoint just before the training loop, and start that at state['epoch']."
)


class Start(NamedTuple):
    epoch: int = 0
    #: The checkpoint that was loaded, until its epoch is used up.
    loaded: State | None = None
    #: Whether `loader.set_epoch` has asked for it, so that the sampler must be told.
    is_set: bool = False

    @property
    def progress(self) -> State:
        return (self.loaded and self.loaded["progress"]) or {}


class EpochState:
    def __init__(self, seed: int | None, start: Start | None = None) -> None:
        self.seed, self.next = seed, start or Start()
        #: The newest iterator's cursor, and the start that it was made from.
        self.newest: Cursor[Any] | None = None
        self._newest_start = self.next
        self._listener_epoch: int | None = None
        #: Whether the trainer holds one batch more than it has trained on, which checkpoints leave to come.
        self.reads_ahead = False
        #: The epoch that a sampler was told since a batch was last given, and if one was before the newest's.
        self._announced: int | None = None
        self._newest_was_announced = False
        #: How far a framework's count of the epochs is behind ours.
        self._offset = 0
        self._listener = EpochListener([], self._hear)
        #: The epoch that a `DistributedSampler` had in the last epoch that was used up.
        self._used_sampler_epoch: int | None = None
        #: Whether the sampler's own state is from a checkpoint, and so may lie at the end of an epoch.
        self._sampler_restored = False

    def __reduce__(self) -> tuple[Any, ...]:
        return EpochState, (self.seed, self.next), {"_sampler_restored": self._sampler_restored}

    def listen(self, config: Config, follow: bool = False) -> None:
        """Follow the `set_epoch` of the sampler or the stream, from now on or from before."""
        source = config.sampler if config.batch_sampler is None else config.batch_sampler
        samplers = [found for found in inner_samplers(source) if hasattr(found, "set_epoch")]
        targets = epoch_takers(config.job.dataset) if config.job.is_stream else samplers[:1]
        if [*map(id, targets)] != [*map(id, self._listener.targets)]:
            self._listener = EpochListener(targets, self._hear)
            if follow and self._listener.was_set_by_user:
                self.next = Start(self._listener.epoch or 0)
        self._listener.poll()

    def counts_epochs(self, config: Config) -> bool:
        """Whether the batches depend on the epoch's number even if nobody sets it."""
        job, counts = config.job, getattr(config.sampler, "counts_epochs", False) is True
        return counts or self.seed is not None or bool(job.distributed) or shards_itself(job.dataset)

    def set_epoch(self, epoch: int) -> None:
        self._listener.poll()
        self._go_to(epoch)
        self.next = self.next._replace(is_set=True)

    def _go_to(self, epoch: int) -> None:
        start, self._offset = self.next, 0
        if epoch not in (start.epoch, start.progress.get("listener epoch")):
            if start.progress:
                warnings.warn(_DROPPED.format(cause=f"set_epoch({epoch})", epoch=start.epoch), stacklevel=4)
            self.next = Start(epoch)

    def announce(self, epoch: int) -> None:
        """A sampler was told the epoch, perhaps by a framework.

        Fabric counts from 0 after a checkpoint was loaded, and then its numbers stand for the epochs from
        there on. Lightning reads a stream without a length one batch ahead, and gives itself away by
        announcing its first epoch only after it has taken a batch.
        """
        if epoch == 0 and self.next.loaded:
            self._offset = self.next.epoch
        if epoch + self._offset != self.next.epoch:
            self._go_to(epoch)
        self._announced, cursor = self.next.epoch, self.newest
        if cursor and cursor.batches == 1 and cursor.has_more and not self._newest_was_announced:
            self.reads_ahead = isinstance(cursor, StreamCursor) and length_of(cursor.job.dataset) is None

    def _hear(self, epoch: int) -> None:
        self.announce(epoch)
        if self._offset:
            self._listener.tell(self.next.epoch)

    def load(self, state: State, config: Config) -> None:
        self.listen(config)
        state = checkpoint.checked(state, config)
        if state["sampler"]:
            source = Batching.of(config).source
            restore_sampler(source, state["sampler"])
            self._sampler_restored = is_stateful(source)
        if state["seed"] is not None:
            self.seed = state["seed"]
        self.next, self.newest, self._offset = Start(state["epoch"], state), None, 0

    def begin(self, config: Config) -> Cursor[Any]:
        self.listen(config)
        job, start, last = config.job, self.next, self.newest
        if last and last.batches == 1 and self._newest_start.progress and last.state():
            warnings.warn(_DROPPED.format(cause="A look at one batch", epoch=last.epoch), stacklevel=5)
        told = start.progress.get("listener epoch")
        if told is None and (self.counts_epochs(config) or start.is_set):
            told = start.epoch
        if told is not None:  # Otherwise that is left to the user, as in torch.
            self._listener.tell(told)
        self.reads_ahead &= self._announced is not None  # Or else the iterator is not the framework's.
        cursor: Cursor[Any]
        if job.is_stream:
            if shards_itself(job.dataset) and job.world_size > 1 and not job.distributed:
                warnings.warn(_UNEVEN.format(name=type(job.dataset).__name__), stacklevel=5)
            told = told if config.persistent_workers else None
            cursor = StreamCursor(start.epoch, self.seed, job, start.progress, told)
        else:
            cursor = IndexCursor(start.epoch, self.seed, job, self._order(config), start.progress)
        self.newest, self._newest_start, self._listener_epoch = cursor, start, self._listener.epoch
        return cursor

    def _order(self, config: Config) -> Order:
        batching, saved = Batching.of(config), self.next.progress
        seed = _SHARED_SEED if self.seed is None and batching.distributed else self.seed
        seed = saved.get("order seed", None if seed is None else derive_seed(seed, self.next.epoch, "order"))
        position = (saved.get("order"), saved.get("position", 0))
        if draw := batching.draw():
            return DrawnOrder(batching, seed, draw, *position)
        order = ListedOrder(batching, seed, *position)
        # A sampler that was saved at the end of its epoch may yield the rest of that first: nothing.
        if self._sampler_restored and not saved and not len(order.read(0, 1)):
            order = ListedOrder(batching, seed, *position)
        self._sampler_restored = bool(saved) and is_stateful(batching.source)
        return order

    def outdates(self, start: Start, config: Config) -> bool:
        """Whether an iterator that began from `start`, and has given nothing yet, must begin again."""
        now = self.next
        if now.epoch == start.epoch and now.loaded is start.loaded:
            return False
        return bool(self.counts_epochs(config) or start.is_set or now.is_set or start.loaded or now.loaded)

    def use_up(self, cursor: Cursor[Any], config: Config) -> None:
        sampler = self._listener.target
        if isinstance(sampler, torch.utils.data.DistributedSampler) and getattr(sampler, "shuffle", False):
            last, self._used_sampler_epoch = self._used_sampler_epoch, sampler.epoch
            if last == sampler.epoch and not (self.counts_epochs(config) or self.next.is_set):
                warnings.warn(_REPEATED, stacklevel=5)
        self.newest, self._newest_start = cursor, self.next
        cursor.epoch, self.next = self.next.epoch, Start(self.next.epoch + 1)
        self._newest_was_announced, self._announced = self._announced is not None, None

    def read_on(self) -> None:
        """A trainer that reads ahead asks for more: an epoch that it announced late is the running one."""
        if self._announced is not None:
            self.next, self._announced = Start(self._announced + 1), None

    def state(self, config: Config) -> State:
        self.listen(config)
        epoch, progress, cursor = self.next.epoch, checkpoint.copied(self.next.progress) or None, self.newest
        is_current = cursor and (cursor.batches or not self.outdates(self._newest_start, config))
        if cursor and is_current and (rest := cursor.state()) is not None:
            epoch, progress = cursor.epoch, {"listener epoch": self._listener_epoch, **rest}
        sampler = None if progress or config.job.is_stream else sampler_state(Batching.of(config).source)
        return checkpoint.save(config, seed=self.seed, epoch=epoch, sampler=sampler, progress=progress)
