"""Several datasets, each with a fixed share of every epoch."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stoker.base.fusion import Indices
from stoker.base.recent import Recent
from stoker.datasets.indexed.base import IndexedDataset, Turn, reading
from stoker.datasets.indexed.identity import Identity
from stoker.datasets.indexed.nesting import check_indexed, joined_identity, order_of, varies_by_epoch
from stoker.datasets.indexed.shares import MAX_SAMPLES, Shares
from stoker.fastpaths.gather import from_start
from stoker.fastpaths.layouts import Layout
from stoker.fastpaths.nesting import Parts, joined_layout
from stoker.fastpaths.recognise import path_of
from stoker.samplers.arguments import positive
from stoker.samplers.orders import LANES, Order
from stoker.samplers.permutation import keys_for, subseed

# Looking up this many neighbouring samples costs little more than looking up one.
_RUN = 4096
# Up to this many values, a loop is quicker than NumPy's calls.
_FEW = 64


class _Found(NamedTuple):
    """For each sample of a mixture: its source, which pass through that it is in, and its place or index."""

    sources: Indices
    passes: Indices
    places: Indices


class MixedDataset(IndexedDataset):
    """Samples from several datasets, evenly interleaved. Each gets its share of an epoch, to one sample.

    Each source is shuffled, and read to its end before any of its samples repeats. An epoch continues each
    source where the last one stopped, so the same index gives a different sample in each epoch.

    Args:
        datasets: The sources.
        weights: Their shares, which need not add up to 1. By default, their lengths.
        num_samples: The length of an epoch. By default, that of all sources together.
        seed: Chooses each source's order. By default the loader's `seed=`, or else 0.
    """

    _varies = True

    def __init__(
        self,
        datasets: Iterable[Any],
        weights: Sequence[float] | None = None,
        num_samples: int | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        self._datasets = tuple(datasets)
        if not self._datasets:
            raise ValueError("MixedDataset needs at least one dataset.")
        for dataset in self._datasets:
            check_indexed(dataset, "MixedDataset")
        sizes = [len(dataset) for dataset in self._datasets]
        self._weights = _checked_weights(sizes if weights is None else weights, sizes)
        if num_samples is None:
            num_samples = sum(size for size, weight in zip(sizes, self._weights, strict=True) if weight)
        self._size = positive("num_samples", num_samples)
        if self._size > MAX_SAMPLES:
            raise ValueError(f"An epoch may have {MAX_SAMPLES:,} samples at most, not {self._size:,}.")
        self._seed = None if seed is None else operator.index(seed)
        self._varying = np.array([varies_by_epoch(dataset) for dataset in self._datasets])
        self._mixture = _MixedOrder(Shares(self._weights, self._size), [order_of(d) for d in self._datasets])
        parts = zip(self._weights / self._weights.sum(), self._mixture.orders, strict=True)
        shares = ", ".join(f"{share:.9g} of {order.size} ({order.settings})" for share, order in parts)
        self._mixture.settings = f"a mixture with seed {self._seed}: {shares}"
        self._runs: Recent[tuple[int, int, int], _Found] = Recent(4)

    @property
    def datasets(self) -> tuple[Any, ...]:
        return self._datasets

    def __repr__(self) -> str:
        shares = self._weights / self._weights.sum()
        lines = [
            f"{share:.1%} {_brief(dataset)}" for share, dataset in zip(shares, self._datasets, strict=True)
        ]
        return "\n    ".join([f"MixedDataset of {self._size:,} samples an epoch", *lines])

    def _look_up(self, indices: Indices, epoch: int, seed: int) -> _Found:
        found = self._mixture.locate(indices, epoch)
        for source, number, places in _groups(found.sources, found.passes):
            order = self._mixture.orders[source]
            found.places[places] = order.at(found.places[places], subseed(seed, source, number), number)
        return found

    def _run(self, key: tuple[int, int, int]) -> _Found:
        run, epoch, seed = key
        return self._look_up(np.arange(run * _RUN, min((run + 1) * _RUN, self._size)), epoch, seed)

    def _own(self, turn: Turn) -> Turn:
        return turn if self._seed is None else Turn(turn.epoch, self._seed)

    def _find(self, index: int) -> tuple[int, Turn, int]:
        turn, (run, place) = self._own(self._turn()), divmod(index, _RUN)
        sources, passes, inner = self._runs.get((run, *turn), self._run)
        return sources.item(place), Turn(passes.item(place), turn.seed), inner.item(place)

    def _split(self, indices: Indices, turn: Turn) -> Iterator[tuple[int, Turn, Indices, Indices]]:
        """For each source that a batch touches: its number, its epoch, its places, and its own indices."""
        turn, runs = self._own(turn), indices // _RUN
        if (first := runs.item(runs.argmin())) == runs.item(runs.argmax()):
            sources, passes, inner = self._runs.get((first, *turn), self._run)
            places = indices - first * _RUN
            sources, passes, inner = sources[places], passes[places], inner[places]
        else:
            sources, passes, inner = self._look_up(indices, *turn)
        for source, number, places in _groups(sources, passes * self._varying[sources]):
            yield source, Turn(number, turn.seed), places, inner[places]

    def _read_one(self, readers: Sequence[Callable[[int], Any]], index: int) -> Any:
        source, turn, inner = self._find(index)
        with reading(turn):
            return readers[source](inner)

    def _sample(self, index: int) -> Any:
        source, turn, inner = self._find(index)
        with reading(turn):
            return self._datasets[source][inner]

    def _layout(self) -> Layout:
        return joined_layout(self, _MixedParts(self))

    def _path(self, index: int) -> str:
        source, turn, inner = self._find(index)
        with reading(turn):
            return path_of(self._datasets[source], inner) or f"sample {inner} of source {source}"

    def _order(self) -> Order:
        return self._mixture

    def _identity(self) -> Identity | None:
        return joined_identity(self._datasets, self._mixture.settings, self._weights, self._size)


class _MixedParts(Parts):
    def __init__(self, mixture: MixedDataset) -> None:
        self._mixture = mixture

    def one(self, readers: Sequence[Callable[[int], Any]]) -> Callable[[int], Any]:
        mixture = self._mixture
        return lambda index: mixture._read_one(readers, range(mixture._size)[index])

    def many(
        self, readers: Sequence[Callable[[Indices], Any]], indices: Indices
    ) -> list[tuple[Indices, Any]]:
        mixture, pieces = self._mixture, []
        for source, turn, places, inner in mixture._split(
            from_start(indices, mixture._size), mixture._turn()
        ):
            with reading(turn):
                pieces.append((places, readers[source](inner)))
        return pieces


class _MixedOrder(Order):
    """A mixture is shuffled already. This only lets neighbours trade places where no promise suffers."""

    def __init__(self, shares: Shares, orders: list[Order]) -> None:
        super().__init__(shares.size, 1)
        self.shares, self.orders = shares, orders
        self.has_blocks = any(order.has_blocks for order in orders)
        self._sizes = np.array([order.size for order in orders])

    def locate(self, indices: Indices, epoch: int) -> _Found:
        sources, counts = self.shares.locate(indices, epoch)
        return _Found(sources, *np.divmod(counts, self._sizes[sources]))

    def at(self, positions: Indices, seed: int, epoch: int) -> Indices:
        indices = np.empty_like(positions)
        for run, _, places in _groups(positions // _RUN, np.zeros_like(positions)):
            indices[places] = self._shuffle(run, seed, epoch)[positions[places] % _RUN]
        return indices

    def _shuffle(self, run: int, seed: int, epoch: int) -> Indices:
        indices = np.arange(run * _RUN, min((run + 1) * _RUN, self.size))
        sources, passes, places = self.locate(indices, epoch)
        reaches = np.take([order.reach for order in self.orders], sources)
        lanes = places % LANES * np.take([order.has_blocks for order in self.orders], sources)
        alike = lanes, places // reaches, passes, sources
        shuffled = np.empty_like(indices)
        shuffled[np.lexsort(alike)] = indices[np.lexsort((keys_for(seed, indices), *alike))]
        return shuffled

    def lanes(self, positions: Indices, epoch: int) -> Indices | None:
        if not self.has_blocks:
            return None
        found = self.locate(positions, epoch)
        lanes = found.places % LANES
        for source, number, places in _groups(found.sources, found.passes):
            if (own := self.orders[source].lanes(found.places[places], number)) is not None:
                lanes[places] = own
        return lanes


def _groups(firsts: Indices, seconds: Indices) -> list[tuple[int, int, Indices]]:
    """Each pair of values that occurs, with its places."""
    if len(firsts) <= _FEW:
        groups: dict[tuple[int, int], list[int]] = {}
        for place, pair in enumerate(zip(firsts.tolist(), seconds.tolist(), strict=True)):
            groups.setdefault(pair, []).append(place)
        return [(*pair, np.array(places)) for pair, places in sorted(groups.items())]
    order = np.lexsort((seconds, firsts))
    firsts, seconds = firsts[order], seconds[order]
    starts = [0, *(np.flatnonzero((firsts[1:] != firsts[:-1]) | (seconds[1:] != seconds[:-1])) + 1).tolist()]
    bounds = itertools.pairwise([*starts, len(order)])
    return [(firsts.item(start), seconds.item(start), order[start:stop]) for start, stop in bounds]


def _checked_weights(weights: Sequence[float], sizes: list[int]) -> Any:
    array = np.asarray(weights, np.float64)
    if array.shape != (len(sizes),):
        raise ValueError(
            f"There are {len(sizes)} datasets, so weights must be {len(sizes)} numbers: {weights!r}."
        )
    if not (array.min() >= 0 and 0 < array.sum() < np.inf):
        raise ValueError(f"weights must be finite and not negative, and one must be positive: {weights!r}.")
    if empty := [number for number, size in enumerate(sizes) if not size and array[number]]:
        raise ValueError(f"Dataset {empty[0]} is empty, so it cannot have the weight {array[empty[0]]:g}.")
    return array


def _brief(dataset: Any) -> str:
    if isinstance(dataset, IndexedDataset):
        return repr(dataset).replace("\n", "\n    ")
    return f"{type(dataset).__name__} of {len(dataset):,} samples"
