"""One epoch's sequence of units, read from a sampler in a way that a checkpoint can continue."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
import torch

from stoker.engine import seeding
from stoker.engine.batching import Batching, length_of, own_ranks
from stoker.engine.draws import Draw
from stoker.engine.ranks import Ranks
from stoker.engine.stateful import open_at, restore_sampler, sampler_state, state_of
from stoker.engine.task import State

# How much of a sampler that cannot be replayed a checkpoint holds. One with no length may never end.
_MOST_LISTED = 50_000_000
_MOST_LISTED_UNSIZED = {"index": 1 << 16, "single": 1 << 16, "batch": 1 << 10}


class Order(ABC):
    def __init__(self, batching: Batching, seed: int | None) -> None:
        self._batching, self._source, self._seed = batching, batching.source, seed
        self._buffer: Any = []
        self._start = 0
        self._ended = False
        #: The first few units of the epoch, which pad its end and stand in for bad samples.
        self.head: Sequence[Any] = ()

    @abstractmethod
    def _more(self, wanted: int) -> Any:
        """Further units, or None at the end."""

    @abstractmethod
    def state(self, position: int, taken: list[Sequence[Any]]) -> State:
        """What is needed to continue at `position`, from where the units in `taken` have been taken."""

    def peek(self, count: int) -> Sequence[Any]:
        """The next units: fewer than `count` only at the end."""
        while (missing := count - len(self._buffer) + self._start) > 0 and not self._ended:
            more = self._more(missing)
            if more is None:
                self._ended = True
            elif len(rest := self._buffer[self._start :]):
                joined = np.concatenate([rest, more]) if isinstance(more, np.ndarray) else rest + more
                self._buffer, self._start = joined, 0
            else:
                self._buffer, self._start = more, 0
        units: Sequence[Any] = self._buffer[self._start : self._start + count]
        return units

    def take(self, count: int) -> Sequence[Any]:
        units = self.peek(count)
        self._start += len(units)
        return units

    def _skip(self, count: int) -> None:
        while count and (units := len(self.take(min(count, 1 << 16)))):
            count -= units

    def iterate_as_torch(self) -> None:  # noqa: B027 - only a sampler of the user's can tell
        """torch calls `iter` on its sampler at set moments, and a sampler may draw or count when it does."""


class DrawnOrder(Order):
    """An order that is a function of one generator. It resumes by being drawn again."""

    def __init__(self, batching: Batching, seed: int | None, draw: Draw, saved: State | None, position: int):
        super().__init__(batching, seed)
        self._draw, self._saved = draw, saved or {}
        self._pieces: Iterator[Any] | None = None
        self._drawn_from: torch.Tensor | None = None
        if saved:
            self.head = seeding.plain(list(self.peek(saved["head"])))
            self._skip(position)

    def _more(self, wanted: int) -> Any:
        if self._pieces is None:
            self._pieces = self._draw(self._generator())
        piece = next(self._pieces, None)
        return [piece] if piece is not None and self._batching.unit == "batch" else piece

    def _generator(self) -> torch.Generator | None:
        if self._seed is not None:
            return torch.Generator().manual_seed(self._seed)
        generator: torch.Generator | None = getattr(self._source, "generator", None)
        if self._saved:
            generator = generator or torch.Generator()  # The trainer restores the global one, or not.
            seeding.set_generator_state(generator, self._saved["generator"])
        self._drawn_from = (generator or torch.default_generator).get_state()
        return generator

    def state(self, position: int, taken: list[Sequence[Any]]) -> State:
        self.peek(1)
        state: State = {"head": len(self.head)}
        if self._drawn_from is not None:
            state["generator"] = seeding.generator_state(torch.Generator().set_state(self._drawn_from))
        return state


class ListedOrder(Order):
    """Any other sampler's order. A checkpoint lists what its own state cannot bring back."""

    def __init__(self, batching: Batching, seed: int | None, saved: State | None, position: int) -> None:
        super().__init__(batching, seed)
        self._iterator: Iterator[Any] | None = None
        self._saved, self._position = saved, position
        self._globals: tuple[Any, ...] | None = None
        self._rank = (own_ranks(self._source) or Ranks()).rank
        if saved and saved["rank"] != self._rank:
            # The sampler shards by itself, and what is listed is another rank's share: replay our own.
            self._saved, self._position = {"listed": [], "own": {}}, 0
            self.head = seeding.plain(list(self.peek(len(saved["head"]))))
            self._skip(position)
        elif saved:
            self._buffer, self._ended, self.head = list(saved["listed"]), saved["ended"], saved["head"]
            if saved["ended"]:
                restore_sampler(self._source, saved["sampler"])
        elif batching.ranks.size > 1:
            self._agree(batching.ranks)

    def _agree(self, ranks: Ranks) -> None:
        """Nothing says that the sampler gives every rank the same order, so all take the first's."""
        length = length_of(self._source)
        sized = length is not None and length <= _MOST_LISTED
        # Twice, because a length may be an estimate.
        mine = self.peek(_MOST_LISTED_UNSIZED[self._batching.unit] + (2 * (length or 0) if sized else 0))
        self._buffer, self._ended = ranks.from_first((mine, self._ended))
        if not self._ended and not all(ranks.gather(seeding.plain(mine) == seeding.plain(self._buffer))):
            raise ValueError(
                f"{type(self._source).__name__} gives each rank another order, and is too long for one rank "
                "to tell the others. Seed it alike on all ranks, or draw from torch, NumPy or random."
            )

    def iterate_as_torch(self) -> None:
        if self._batching.unit != "index" and self._seed is None and not self._saved:
            self._iterator = iter(self._source)

    def _more(self, wanted: int) -> Any:
        if self._seed is None:
            return self._read(wanted)
        with seeding.borrowed_globals():
            if self._globals is None:
                seeding.seed_globals(self._seed)
            else:
                seeding.restore_globals(self._globals)
            units = self._read(wanted)
            self._globals = seeding.save_globals()
        return units

    def _read(self, wanted: int) -> list[Any] | None:
        if self._iterator is None:
            self._iterator = self._open()
        # `islice` would call `iter` on it, which some iterators, such as Lightning's, take for a restart.
        units: Iterator[Any] = map(next, itertools.repeat(self._iterator, wanted))
        if self._batching.unit == "batch":
            # A sampler may fill one list again and again, or yield lazy batches.
            units = (list(batch) if isinstance(batch, list | Iterator | Set) else batch for batch in units)
        return list(units) or None

    def _open(self) -> Iterator[Any]:
        saved = self._saved
        if not saved:
            fresh: Iterator[Any] = iter(self._source)
            return fresh
        if saved["own"]:
            return open_at(self._source, saved["own"])
        return itertools.islice(self._source, self._position + len(saved["listed"]), None)

    def state(self, position: int, taken: list[Sequence[Any]]) -> State:
        self.peek(len(self._buffer) - self._start + 1)
        own = {} if self._ended else copy.deepcopy(state_of(self._source, self._iterator))
        if not own:
            length = length_of(self._source)
            sized = length is not None and length - position < _MOST_LISTED
            self.peek(_MOST_LISTED if sized else _MOST_LISTED_UNSIZED[self._batching.unit])
        listed = [unit for units in (*taken, self._buffer[self._start :]) for unit in units]
        return {
            "listed": seeding.plain(listed),
            "head": seeding.plain(list(self.head)),
            "ended": self._ended,
            "rank": self._rank,
            "own": own,
            "sampler": sampler_state(self._source) if self._ended else {},
        }
