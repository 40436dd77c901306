"""A stream of samples from tar shards."""

import dataclasses
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any

import torch.utils.data

from stoker.base.context import StreamInfo, current, draw_keys
from stoker.base.fusion import Fusion
from stoker.base.ranks import rank_and_world_size
from stoker.base.shard import get_stream_info
from stoker.datasets.base import check_transforms
from stoker.datasets.cache import Budget
from stoker.datasets.remote import CacheDir, make_disk_cache
from stoker.datasets.shards.fields import Decoder
from stoker.datasets.shards.order import Pass, Position, deal, mix
from stoker.datasets.shards.samples import DEFAULT_MODE, SampleMaker
from stoker.datasets.shards.storage import Storage
from stoker.datasets.shards.urls import Location, list_shards
from stoker.storage.disk import DiskCache
from stoker.storage.remote.client import DEFAULT_RETRIES, Client
from stoker.storage.remote.urls import shown
from stoker.transforms.plan import plan_for

_STATE_VERSION = 1
_POSITION_FIELDS = [field.name for field in dataclasses.fields(Position)]


class TarShards(torch.utils.data.IterableDataset[Any]):
    """Samples from WebDataset-format tar shards, split over ranks and workers so that each is read once.

    A sample is a dict of its decoded fields by suffix, with its name under "__key__".

    Args:
        urls: Paths or URLs, one or a list, with braces ("train-{000..099}.tar") or `*`; or a local folder.
        shuffle: How many samples each worker mixes in memory. Above zero, the shards are shuffled too.
        fields: Suffixes to return as a tuple instead. "jpg;png" takes the first there is, "image" any image.
        transform: For the first of `fields`, or else the sample's image.
        target_transform: For the second of `fields`, or else "cls".
        transforms: For all of `fields` together, or else the dict.
        mode: The Pillow mode for JPEGs and for the image that goes to a transform. If you pass one, it
            applies to the sample's first image even without a transform. None keeps each file's own.
        dotted_keys: Whether a sample's name ends at the last dot, as in "cat.1.jpg", and not at the first.
        decoders: A dict from suffix to a function that decodes a field's bytes. It overrides built-in ones.
        storage_options: Passed to fsspec. For HTTP: `headers`, and `timeout` in seconds.
        retries: How often in a row a failed remote read is tried again, from its offset.
        cache_dir: A local folder that keeps remote data for all workers, ranks and later runs.
        cache_limit: The most that it may hold, such as "200GB". By default, half of the free space.
    """

    shards_itself = True
    dotted_keys: bool | None = None
    _cache: DiskCache | None = None

    def __init__(
        self,
        urls: Location | Iterable[Location],
        shuffle: int = 0,
        *,
        fields: Sequence[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[..., Any] | None = None,
        mode: str | None = DEFAULT_MODE,
        dotted_keys: bool | None = None,
        decoders: Mapping[str, Decoder] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        retries: int = DEFAULT_RETRIES,
        cache_dir: CacheDir = None,
        cache_limit: Budget | None = None,
    ) -> None:
        check_transforms(transform, target_transform, transforms)
        if shuffle is True or not isinstance(shuffle, int) or shuffle < 0:
            raise ValueError(f"shuffle is the size of a buffer in samples, such as 1000, but is {shuffle!r}.")
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"retries must be an integer of zero or more, but is {retries!r}.")
        if fields is not None and (isinstance(fields, str) or not fields):
            raise ValueError(f'fields must be a list of suffixes, such as ("jpg", "cls"), but is {fields!r}.')
        if target_transform is not None and fields is not None and len(fields) < 2:
            raise ValueError("target_transform is for the second of fields, but there is only one.")
        self.storage_options = dict(storage_options or {})
        self._cache = make_disk_cache(cache_dir, cache_limit)
        client = Client(self.storage_options, None, retries)
        self.urls = list_shards(urls, client)
        client.check_options(self.urls)
        self.shuffle = int(shuffle)
        self.fields = None if fields is None else tuple(fields)
        self.transform = transform
        self.target_transform = target_transform
        self.transforms = transforms
        self.mode = mode
        self.dotted_keys = dotted_keys
        self.decoders = {suffix.lower(): decoder for suffix, decoder in (decoders or {}).items()}
        self.retries = retries
        self._epoch = 0
        self._ranks_when_copied = (0, 1)
        self._newest: tuple[dict[str, Any], Position] | None = None
        self._loaded: dict[str, Any] | None = None

    @property
    def stream_fusion(self) -> Fusion:
        """What is fused of each sample, for `DataLoader.explain`."""
        if self.transforms is not None:
            return Fusion(reasons=("`transforms` is given whole images. Only `transform` is fused.",))
        plan = plan_for(self.transform)
        return Fusion(fused=plan.fused, reasons=plan.reasons if self.transform is not None else ())

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which decides the shuffle. Only loaders other than Stoker's need this call."""
        self._epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        info = self._place()
        iterator = _ShardIterator(self, info, self._start(info) if self._loaded is None else None)
        if self._loaded is not None:
            loaded, self._loaded = self._loaded, None
            iterator.load_state_dict(loaded)
        self._newest = iterator.setup, iterator.position
        return iterator

    def state_dict(self) -> dict[str, Any]:
        """The position of the latest iterator. Each iterator also has this method, for its own position."""
        return self._loaded or _state(*self._newest or (self._setup(), None))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iterator continue from a `state_dict` of the same worker and rank."""
        _check_state(state, self._setup())
        self._loaded, self._newest = None if state["position"] is None else dict(state), None

    def __getstate__(self) -> dict[str, Any]:
        ranks = max(rank_and_world_size(), self._ranks_when_copied, key=lambda ranks: ranks[1])
        return vars(self) | {"_newest": None, "_ranks_when_copied": ranks}

    def __repr__(self) -> str:
        return f"TarShards({len(self.urls)} shards from {shown(self.urls[0])}, shuffle={self.shuffle})"

    def _place(self) -> StreamInfo:
        info = get_stream_info()
        if info.epoch is None and info.world_size == 1 and torch.utils.data.get_worker_info() is not None:
            # A worker that torch spawned has no process group to ask, and not every launcher sets RANK.
            rank, world_size = self._ranks_when_copied
            return dataclasses.replace(info, rank=rank, world_size=world_size)
        return info

    def _setup(self) -> dict[str, Any]:
        # Names only: the data may have moved to another disk or bucket since the checkpoint.
        names = "/".join(os.path.basename(shown(url)) for url in self.urls)
        return {
            "number of shards": len(self.urls),
            "checksum of the shards' names": zlib.crc32(os.fsencode(names)),
            "shuffle": self.shuffle,
            "dotted_keys": self.dotted_keys or None,  # As a checkpoint that lacks it gives.
        }

    def _start(self, info: StreamInfo) -> Position:
        if not self.shuffle:
            return Position(None, 0)
        deal_key = mix(info.seed or 0, self._epoch if info.epoch is None else info.epoch)
        # Other loaders tell no epoch, so torch's generator varies the order. Ranks may seed it differently,
        # so it has no say in the deal.
        varied = int(draw_keys(1)[0]) if info.epoch is None else 0
        return Position(deal_key, mix(deal_key, info.reader, varied))


class _ShardIterator(Iterator[Any]):
    """One reader's samples. After an error it goes on with the next."""

    def __init__(self, shards: TarShards, info: StreamInfo, start: Position | None) -> None:
        self._shards, self._info = shards, info
        self.setup = shards._setup() | {"reader": info.reader, "number of readers": info.num_readers}
        self._maker = SampleMaker(shards.fields, shards.decoders, shards.mode, shards.dotted_keys)
        if start is not None:
            self._begin_at(start)

    def _begin_at(self, position: Position) -> None:
        shards, self.position = self._shards, position
        shares = deal(shards.urls, self._info.reader, self._info.num_readers, position)
        storage = Storage(Client(shards.storage_options, shards._cache, shards.retries))
        way = Pass(shares, position, shards.shuffle, storage, self._maker.wants, bool(shards.dotted_keys))
        self._found, self._names = way.samples(), [shown(share.url) for share in shares]

    def __next__(self) -> Any:
        shards = self._shards
        while True:
            started = perf_counter()
            share, raw = next(self._found)
            current.context.timer.add("read", perf_counter() - started)
            name = self._names[share]
            if isinstance(raw, OSError):
                self._info.report(raw, name)
                continue
            try:
                return self._maker.make(
                    raw, name, shards.transform, shards.target_transform, shards.transforms
                )
            except StopIteration as error:
                self._info.report(
                    RuntimeError(f"{error!r} was raised at the sample {raw.key!r} of {name}."), name
                )
            except Exception as error:
                if name not in str(error):
                    error.add_note(f"This was at the sample {raw.key!r} of {name}.")
                self._info.report(error, name)

    def close(self) -> None:
        self._found.close()

    def state_dict(self) -> dict[str, Any]:
        """The shuffle buffer takes 20 bytes a sample."""
        return _state(self.setup, self.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        _check_state(state, self.setup)
        saved = state["position"]
        self._begin_at(Position(**saved | {"references": bytearray(saved["references"] or b"")}))


def _state(setup: Mapping[str, Any], position: Position | None) -> dict[str, Any]:
    saved = None
    if position is not None:
        saved = {name: getattr(position, name) for name in _POSITION_FIELDS}
        saved["references"] = bytes(position.references) or None  # `weights_only` refuses empty bytes.
    return {"version": _STATE_VERSION, "setup": dict(setup), "position": saved}


def _check_state(state: Mapping[str, Any], setup: Mapping[str, Any]) -> None:
    if state.get("version") != _STATE_VERSION or not {"setup", "position"} <= state.keys():
        raise ValueError(
            f"This is no TarShards checkpoint of version {_STATE_VERSION}: its version is "
            f"{state.get('version')!r} and its keys are {list(state)}."
        )
    saved = state["setup"]
    for name, value in setup.items():
        if saved.get(name) != value:
            raise ValueError(
                f"The checkpoint is of another stream: its {name} is {saved.get(name)}, and here it is "
                f"{value}. Resume with the same shards, shuffle, ranks and workers, or start a new epoch."
            )
