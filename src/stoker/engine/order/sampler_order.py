"""One epoch's sequence of units, read from a sampler in a way that a checkpoint can continue."""

import copy
import itertools
import warnings
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
import torch
import torch.utils.data

from stoker.base.ranks import Ranks
from stoker.base.states import GlobalStates, borrowed_globals, generator_state, plain, set_generator_state
from stoker.base.streams import open_at, state_of
from stoker.engine.config import State
from stoker.engine.order.batching import Batching, length_of, own_ranks
from stoker.engine.seeding import seed_globals
from stoker.samplers.computed import ComputedSampler
from stoker.samplers.draws import Draw
from stoker.samplers.state import restore_sampler, sampler_state

_PIECE = 1 << 16
_DIGESTED = 32
# To find a sampler's end, it is read for twice its length, which may be an estimate, and a little further.
_MOST_LISTED = 50_000_000
_BEYOND_LENGTH = {"index": 1 << 16, "single": 1 << 16, "batch": 1 << 10}


class Order(ABC):
    """Units by their position in the epoch. It reads the sampler as far as it is asked to."""

    def __init__(self, batching: Batching, seed: int | None) -> None:
        self.batching, self._source, self.seed = batching, batching.source, seed
        self._rank = (own_ranks(self._source) or Ranks()).rank
        #: The units in memory, and the position of the first. Those before `needed_from` may be dropped.
        self._units: Any = []
        self._first = self.needed_from = 0
        #: Whether nothing more can be read, and whether that is because the sampler has raised.
        self._ended = self.failed = False
        #: The first few units of the epoch, which pad its end and stand in for bad samples.
        self.head: Sequence[Any] = ()
        #: The units of the first reading, which show whether a resumed sampler gives the same order.
        self._opening: Any = []

    @abstractmethod
    def _more(self, wanted: int) -> Any:
        """Further units, or None at the end."""

    @abstractmethod
    def state(self, position: int) -> State:
        """What is needed to continue at `position`."""

    def iterate_as_torch(self) -> None:  # noqa: B027 - only a sampler of the user's can tell
        """torch calls `iter` on its sampler at set moments, and a sampler may draw or count when it does."""

    def read(self, position: int, count: int) -> Sequence[Any]:
        """Fewer than `count` only at the end."""
        while (missing := position + count - self._first - len(self._units)) > 0 and not self._ended:
            self._ended = self.failed = True
            more = self._more(missing)
            if more is not None:
                if not (self._first or len(self._opening)):
                    self._opening = plain(more[:_DIGESTED])
                dropped = min(max(self.needed_from - self._first, 0), len(self._units))
                if len(rest := self._units[dropped:]):
                    more = np.concatenate([rest, more]) if isinstance(more, np.ndarray) else rest + more
                self._units, self._first = more, self._first + dropped
            self._ended, self.failed = more is None, False
        units: Sequence[Any] = self._units[position - self._first : position - self._first + count]
        return units

    def _skip_to(self, position: int, head: int) -> None:
        self.head = plain(list(self.read(0, head)))
        for self.needed_from in [*range(0, position, _PIECE), position]:
            self.read(self.needed_from, 1)


class DrawnOrder(Order):
    """An order that is a function of one generator. It resumes by being drawn again."""

    def __init__(self, batching: Batching, seed: int | None, draw: Draw, saved: State | None, position: int):
        super().__init__(batching, seed)
        self._draw, self._saved = draw, saved or {}
        self._pieces: Iterator[Any] | None = None
        self._drawn_from: torch.Tensor | None = None
        if not saved:
            return
        seeks = isinstance(self._source, ComputedSampler)
        self._skip_to(0 if seeks else position, saved["head"])
        if seeks:
            self._pieces = self._source.draw(self._generator(), position)
            self._units, self._first, self._ended = [], position, False
        if saved.get("rank") == self._rank and saved["digest"] != self._digest(position):
            raise ValueError(
                f"{type(self._source).__name__} draws another order than when the checkpoint was saved, so "
                "samples would be lost and repeated. Its weights, lengths or labels have changed, or this "
                "version of NumPy or torch draws other numbers. Restore them, or start a new epoch."
            )

    def _more(self, wanted: int) -> Any:
        if self._pieces is None:
            self._pieces = self._draw(self._generator())
        if self.batching.unit == "batch":
            return list(itertools.islice(self._pieces, wanted if len(self._opening) else 1)) or None
        return next(self._pieces, None)

    def _generator(self) -> torch.Generator | None:
        if self.seed is not None:
            return torch.Generator().manual_seed(self.seed)
        generator: torch.Generator | None = getattr(self._source, "generator", None)
        if self._saved:
            generator = generator or torch.Generator()  # The trainer restores the global one, or not.
            set_generator_state(generator, self._saved["generator"])
        self._drawn_from = (generator or torch.default_generator).get_state()
        return generator

    def _digest(self, position: int) -> int:
        following = self.read(position, 1)  # First, since it may read the opening too.
        return zlib.crc32(repr(plain([*self._opening, *following])).encode())

    def state(self, position: int) -> State:
        state: State = {"head": len(self.head), "digest": self._digest(position), "rank": self._rank}
        if self.failed:  # The digest may lack a part.
            del state["digest"], state["rank"]
        if self._drawn_from is not None:
            state["generator"] = generator_state(torch.Generator().set_state(self._drawn_from))
        return state


class ListedOrder(Order):
    """Any other sampler's order. A checkpoint lists what its own state cannot bring back."""

    def __init__(self, batching: Batching, seed: int | None, saved: State | None, position: int) -> None:
        super().__init__(batching, seed)
        self._iterator: Iterator[Any] | None = None
        self._saved, self._position = saved, position
        self._globals: Any = None
        if saved and saved["rank"] != self._rank:
            # The sampler shards by itself, and what is listed is another rank's share: replay our own.
            self._saved, self._position = {"listed": [], "own": {}}, 0
            self._skip_to(position, len(saved["head"]))
        elif saved:
            self._units, self._first = list(saved["listed"]), position
            self._ended, self.head, self._opening = saved["ended"], saved["head"], saved.get("opening", [])
            if saved["ended"]:
                restore_sampler(self._source, saved["sampler"])
        elif batching.ranks.size > 1:
            self._agree(batching.ranks)

    def _rest(self, position: int) -> Sequence[Any]:
        """The units from `position` to the end, or many of them if the sampler seems to have none."""
        expected = max(2 * (length_of(self._source) or 0) - position, 0)
        beyond = _BEYOND_LENGTH[self.batching.unit]
        return self.read(position, (expected if expected <= 2 * _MOST_LISTED else 0) + beyond)

    def _agree(self, ranks: Ranks) -> None:
        """Nothing says that the sampler gives every rank the same order, so all take the first's."""
        mine = self._rest(0)
        self._units, self._ended = ranks.from_first((mine, self._ended))
        if not self._ended and not all(ranks.gather(plain(mine) == plain(self._units))):
            raise ValueError(
                f"{type(self._source).__name__} gives each rank another order, and is too long for one rank "
                "to tell the others. Seed it alike on all ranks, or draw from torch, NumPy or random."
            )

    def iterate_as_torch(self) -> None:
        if self.batching.unit != "index" and self.seed is None and not self._saved:
            self._iterator = iter(self._source)

    def _more(self, wanted: int) -> Any:
        if self.seed is None or type(self._source) in (list, tuple, np.ndarray, torch.Tensor):
            return self._read(wanted)
        with borrowed_globals():
            if self._globals is None:
                seed_globals(self.seed)
            else:
                self._globals.restore()
            units = self._read(wanted)
            self._globals = GlobalStates()
        return units

    def _read(self, wanted: int) -> list[Any] | None:
        if self._iterator is None:
            self._iterator = self._open()
        return self._next_units(self._iterator, wanted) or None

    def _next_units(self, iterator: Iterator[Any], count: int) -> list[Any]:
        # `islice` would call `iter` on it, which some iterators, such as Lightning's, take for a restart.
        units: Iterator[Any] = map(next, itertools.repeat(iterator, count))
        if self.batching.unit == "batch":
            # A sampler may fill one list again and again, or yield lazy batches.
            units = (list(batch) if isinstance(batch, list | Iterator | Set) else batch for batch in units)
        return list(units)

    def _open(self) -> Iterator[Any]:
        saved = self._saved
        if not saved or saved["own"]:
            return open_at(self._source, saved and saved["own"])
        replay: Iterator[Any] = iter(self._source)
        expected = saved.get("opening", [])[: self._position]
        opening = self._next_units(replay, len(expected))
        deque(map(next, itertools.repeat(replay, self._position - len(expected))), 0)
        if plain(opening + self._next_units(replay, len(saved["listed"]))) != expected + saved["listed"]:
            warnings.warn(
                f"The checkpoint could not list the rest of {type(self._source).__name__}, which is endless "
                "or was interrupted. It now gives another order, so samples may be lost or repeated. Give "
                "the loader seed=, or the sampler state_dict() and load_state_dict().",
                stacklevel=2,
            )
        return replay

    def state(self, position: int) -> State:
        self.read(self._first + len(self._units), 1)
        own = {} if self._ended else copy.deepcopy(state_of(self._source, self._iterator))
        if not own:
            self._rest(position)
        ended, listed = self._ended and not self.failed, self._units[position - self._first :]
        if not (ended or own):  # It will be replayed, and these show whether it repeats.
            listed = listed[:_DIGESTED]
        return {
            "listed": plain(listed),
            "head": plain(list(self.head)),
            "opening": [] if ended or own else self._opening,
            "ended": ended,
            "rank": self._rank,
            "own": own,
            "sampler": sampler_state(self._source) if ended else {},
        }
