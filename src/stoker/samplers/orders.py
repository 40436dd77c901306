"""Shuffled orders in which any position can be looked up, without the positions before it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from stoker.base.fusion import Indices
from stoker.base.recent import Recent
from stoker.samplers.permutation import keys_for, permute, shuffled, subseed

#: The most lanes of any order. Every order's number of lanes divides it.
LANES = 32

# A block that two lanes share is read twice. With this many blocks for each lane, few are shared.
_BLOCKS_A_LANE = 8
# Up to this size, sorting random keys is quicker than the Feistel network.
_SORTED_UP_TO = 4096


class Blocks(NamedTuple):
    """How a dataset's samples lie in blocks, each of which is best read once."""

    #: Block `n` holds the samples from `bounds[n]` to `bounds[n + 1]`. None is empty.
    bounds: Indices
    #: How many blocks may be in use at a time.
    at_once: int
    #: The samples in the order of their blocks, where that is not the dataset's order.
    indices: Indices | None = None


class Order(ABC):
    """A permutation of `range(size)` for every seed."""

    #: Whether neighbouring positions share blocks, so that they are best read in this order.
    has_blocks = True
    #: What the order depends on besides its size, in words.
    settings = "any sample anywhere"

    def __init__(self, size: int, reach: int) -> None:
        self.size = size
        #: Within runs of this many positions, samples of one lane may trade places at no cost.
        self.reach = max(reach, 1)

    @abstractmethod
    def at(self, positions: Indices, seed: int, epoch: int) -> Indices:
        """The indices at these positions. Only the orders of mixtures depend on the epoch."""

    def lanes(self, positions: Indices, epoch: int) -> Indices | None:
        """Each position's lane, below `LANES`. None if it does not matter which rank reads a sample."""
        return None


class FullOrder(Order):
    """Any sample may come anywhere."""

    has_blocks = False

    def __init__(self, size: int) -> None:
        super().__init__(size, size)

    def at(self, positions: Indices, seed: int, epoch: int) -> Indices:
        if self.size <= _SORTED_UP_TO:
            return shuffled(self.size, seed)[positions]
        return permute(positions, self.size, keys_for(seed, 0))


class LocalOrder(Order):
    """Shuffles within runs of `reach` samples, for a dataset that is best read from start to end."""

    settings = "samples stay near their places"

    def at(self, positions: Indices, seed: int, epoch: int) -> Indices:
        runs, places = positions // self.reach, positions % self.reach
        starts = runs * self.reach
        return starts + permute(places, np.minimum(self.reach, self.size - starts), keys_for(seed, runs))


class BlockOrder(Order):
    """Reads each block once, and mixes as many blocks as may be in use at a time.

    The blocks are shuffled and laid end to end, and that row is cut into lanes of equal length. Each lane
    shuffles the samples of a few blocks at a time, its window. Positions take from the lanes in turn.
    """

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(int(blocks.bounds[-1]), 8 * LANES)
        self._blocks = blocks
        self.settings = f"{len(blocks.bounds) - 1} blocks, {blocks.at_once} at a time"
        most = min(LANES, blocks.at_once, (len(blocks.bounds) - 1) // _BLOCKS_A_LANE)
        self._lanes = 1 << max(most.bit_length() - 1, 0)
        each, spare = divmod(self.size, self._lanes)
        lanes = np.arange(self._lanes + 1)
        self._lane_starts = lanes * each + np.minimum(lanes, spare)
        self._rows: Recent[int, tuple[Indices, Indices, Indices]] = Recent(2)

    def at(self, positions: Indices, seed: int, epoch: int) -> Indices:
        starts, shifts, edges = self._rows.get(seed, self._lay_out)
        steps, lanes = np.divmod(positions, self._lanes)
        places = self._lane_starts[lanes] + steps
        windows = edges.searchsorted(places, "right") - 1
        first = edges[windows]
        places = first + permute(places - first, edges[windows + 1] - first, keys_for(seed, windows))
        places += shifts[starts.searchsorted(places, "right") - 1]
        return places if self._blocks.indices is None else self._blocks.indices[places]

    def lanes(self, positions: Indices, epoch: int) -> Indices | None:
        return positions % LANES if self._lanes > 1 else None

    def _lay_out(self, seed: int) -> tuple[Indices, Indices, Indices]:
        """Where each block starts in the row, how far it has moved, and where the windows start."""
        bounds = self._blocks.bounds
        blocks = shuffled(len(bounds) - 1, subseed(seed, 0, 0))
        sizes = np.diff(bounds)[blocks]
        starts = sizes.cumsum() - sizes
        edges = np.union1d(starts[:: self._blocks.at_once // self._lanes], self._lane_starts)
        return starts, bounds[blocks] - starts, edges


def order_for(size: int, blocks: Blocks | None) -> Order:
    if blocks is None or len(blocks.bounds) - 1 <= blocks.at_once:
        return FullOrder(size)
    return BlockOrder(blocks)
