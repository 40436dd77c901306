"""The stream protocol of docs/streams.md: what an iterable dataset may offer, and how that is used.

Samplers keep their state in the same way.
"""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator
from types import GeneratorType
from typing import Any

from torch.utils.data import ChainDataset, IterableDataset

from stoker.compat.hugging_face_state import has_shuffle_buffer


def is_stateful(value: Any) -> bool:
    has_methods = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return has_methods and not has_shuffle_buffer(value)


def shards_itself(dataset: Any) -> bool:
    """Whether a stream splits itself over its readers, in an order that the seed and the epoch decide."""
    return all(getattr(part, "shards_itself", False) is True for part in parts_of(dataset))


def epoch_takers(dataset: Any) -> list[Any]:
    """The stream, or else the parts of its chain, that have a `set_epoch`."""
    parts = [dataset] if hasattr(dataset, "set_epoch") else parts_of(dataset)
    return [part for part in parts if hasattr(part, "set_epoch")]


def state_of(source: Any, iterator: Any) -> dict[str, Any]:
    """Where an iterator of `source` stands. Empty if neither of them can say."""
    state = {}
    if iterator is not source and is_stateful(iterator) and (own := iterator.state_dict()) is not None:
        state["iterator"] = own
    # Such a stream's own state only repeats that of its newest iterator, which may be another loader's.
    if is_stateful(source) and not (state and shards_itself(source)):
        state["source"] = source.state_dict()
    return state


def open_at(source: Iterable[Any], state: Any) -> Iterator[Any]:
    """Iterate from where `state_of` was taken, or from the start if there is no state."""
    state = copy.deepcopy(state or {})
    holder: Any = source
    if "source" in state:
        holder.load_state_dict(state["source"])
    iterator = holder = iterate_chain(source) if _is_chain(source) else iter(source)
    if "iterator" in state:
        holder.load_state_dict(state["iterator"])
    return iterator


def survives_errors(iterator: Any) -> bool:
    """Whether there may be more after `next` has raised. A generator that has raised is finished."""
    return not isinstance(iterator.inner if type(iterator) is _ChainIterator else iterator, GeneratorType)


def iterate_chain(chain: Any) -> Iterator[Any]:
    return _ChainIterator(chain)


def _is_chain(dataset: Any) -> bool:
    """torch's too, which `a + b` makes."""
    return getattr(type(dataset), "__iter__", None) in (iterate_chain, ChainDataset.__iter__)


def _is_listed_chain(dataset: Any) -> bool:
    """A look at the parts of any other might use them up."""
    return _is_chain(dataset) and isinstance(getattr(dataset, "datasets", None), list | tuple)


def _flattened(streams: Iterable[Any], is_chain: Callable[[Any], bool]) -> Iterator[Any]:
    """Without recursion: `+` nests one level each time."""
    levels = [iter(streams)]
    while levels:
        for part in levels[-1]:
            if is_chain(part):
                levels.append(iter(part.datasets))
                break
            yield part
        else:
            levels.pop()


def parts_of(dataset: Any) -> list[Any]:
    """The streams that a chain joins, or the stream itself."""
    return list(_flattened([dataset], _is_listed_chain))


def map_parts(change: Callable[[Any], Any], dataset: Any) -> Any:
    """The stream with each of its parts replaced by what `change` gives for it."""
    if not _is_listed_chain(dataset):
        return change(dataset)
    parts = parts_of(dataset)
    changed = list(map(change, parts))
    if not all(map(operator.is_, changed, parts)):
        dataset = copy.copy(dataset)
        dataset.datasets = changed
    return dataset


def chained_streams(chain: Any) -> Iterator[Any]:
    return map(_checked, _flattened(chain.datasets, _is_chain))


def _checked(part: Any) -> Any:
    if not isinstance(part, IterableDataset):
        raise AssertionError(
            f"{type(part).__name__} is no IterableDataset: join such datasets with ConcatDataset."
        )
    return part


def copy_stream(dataset: Any) -> Any:
    """A shallow copy for one more reader in this process, since a stream may keep its position in itself."""
    return map_parts(copy.copy, dataset)


class _ChainIterator(Iterator[Any]):
    def __init__(self, chain: Any) -> None:
        self._parts = chained_streams(chain)
        self._number = -1
        self._part: Any = None
        self.inner: Iterator[Any] = iter(())

    def __next__(self) -> Any:
        while True:
            try:
                return next(self.inner)
            except StopIteration:
                self._open(self._number + 1, None)

    def _open(self, number: int, state: Any) -> None:
        self.inner = iter(())  # What is left of a part that fails to open.
        while self._number < number:
            self._part, self._number = next(self._parts), self._number + 1
        self.inner = open_at(self._part, state)

    def state_dict(self) -> dict[str, Any] | None:
        state = state_of(self._part, self.inner)
        return {"part": self._number, "state": state} if state else None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._open(state["part"], state["state"])
