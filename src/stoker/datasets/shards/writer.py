"""Any dataset, written as tar shards."""

import glob
import io
import itertools
import os
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch.utils.data

from stoker.base.progress import progress_bar
from stoker.datasets.shards.compression import SHARD_SUFFIXES, compressing
from stoker.datasets.shards.fields import encode, suffix_for, suffix_for_key
from stoker.datasets.shards.tar import MAX_SAMPLE_BYTES, split_name
from stoker.datasets.shards.urls import Location, is_local
from stoker.fastpaths.layouts import NO_TARGET, Pictures
from stoker.fastpaths.recognise import layout_of
from stoker.io.images import Decoded, Encoded

Progress = Callable[[int, int | None], None]
Files = dict[str, bytes]

_NUMBER = re.compile(r"%\d*d")


def write_shards(
    dataset: Any,
    destination: Location,
    *,
    fields: Sequence[str] | None = None,
    max_samples: int = 10_000,
    max_bytes: int = 256 * 2**20,
    shuffle: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool | Progress = True,
) -> list[str]:
    """Write a map-style dataset or any iterable as shards, which all appear at the end. Returns their paths.

    The files of an image dataset without transforms are copied as they are, never encoded again.

    Args:
        destination: A folder, or a pattern such as "shards/train-%06d.tar" (or ".tar.gz", ".bz2", ".xz").
        fields: The suffix for each item of a tuple sample, such as ("jpg", "cls"). By default each value gets
            a format that holds it without loss. The keys of a dict sample are its suffixes.
        max_samples: The most samples in a shard.
        max_bytes: The most bytes of data in a shard, unless one sample alone has more.
        shuffle: Write in an order drawn from `seed`. Do so where the dataset is sorted by class: a reader's
            buffer mixes only samples that lie close together.
        overwrite: Replace all the shards that the pattern matches, instead of refusing.
        progress: Count samples on standard error, or call this with the count and the total, if known.
    """
    if max_samples < 1 or max_bytes < 1:
        raise ValueError(
            f"max_samples and max_bytes must be positive, but are {max_samples} and {max_bytes}."
        )
    if isinstance(fields, str):
        raise ValueError(f'fields must be a list of suffixes, such as ("jpg", "cls"), but is {fields!r}.')
    folder, prefix, number, suffix = _parse(destination)
    earlier = [
        file
        for file in folder.glob(f"{glob.escape(prefix)}*{glob.escape(suffix)}")
        if file.name[len(prefix) : -len(suffix)].isdigit()
    ]
    if earlier and not overwrite:
        raise FileExistsError(f"{min(earlier)} exists already. Write elsewhere, or pass overwrite=True.")
    samples, total = _numbered(dataset, shuffle, seed)
    encoded = _counted(_encoded(samples, fields), total, progress)

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
        names = []
        for shard, group in itertools.groupby(
            _assigned(encoded, max_samples, max_bytes), lambda pair: pair[0]
        ):
            names.append(f"{prefix}{number % shard}{suffix}")
            _write(Path(scratch, f"{shard}.part"), (files for _, files in group), suffix)
        if not names:
            raise ValueError("The dataset has no samples to write.")
        # The old set goes first: if we are stopped here, shards are missing, but old and new never mix.
        for file in earlier:
            file.unlink()
        for shard, name in enumerate(names):
            Path(scratch, f"{shard}.part").replace(folder / name)
    return [str(folder / name) for name in names]


def _parse(destination: Location) -> tuple[Path, str, str, str]:
    """The folder, and what comes before, in and after the number of a shard's name."""
    if not is_local(os.fspath(destination)):
        raise ValueError(
            f"Shards are written to a local folder, not to {destination}. Upload them afterwards."
        )
    path = Path(destination).expanduser()
    found = _NUMBER.search(path.name)
    if path.name.endswith(SHARD_SUFFIXES) != bool(found):
        raise ValueError(f'{path} must be a folder, or a pattern such as "train-%06d.tar" or ".tar.gz".')
    if found is None:
        return path, "shard-", "%06d", ".tar"
    return path.parent, path.name[: found.start()], found[0], path.name[found.end() :]


def _numbered(dataset: Any, shuffle: bool, seed: int) -> tuple[Iterator[tuple[int, Any]], int | None]:
    is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
    if is_stream or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        if shuffle:
            raise ValueError("shuffle=True needs a map-style dataset: a stream is written in its own order.")
        return enumerate(dataset), None
    total = len(dataset)
    order = map(int, np.random.default_rng(seed).permutation(total)) if shuffle else range(total)
    layout = layout_of(dataset)

    def read(index: int) -> Any:
        if not isinstance(layout, Pictures) or any(step is not None for step in layout.steps):
            return dataset[index]
        image = layout.image(index)
        # A copy of the file would lose a rotation or a change of mode that the dataset applies.
        is_as_read = isinstance(image, Encoded) and image.mode == "RGB" and not (image.exif or image.draft)
        if isinstance(image, Encoded | Decoded) and not is_as_read:
            image = image.decode()
        target = layout.target(index)
        return (image,) if target is NO_TARGET else (image, target)

    return ((index, read(index)) for index in order), total


def _encoded(samples: Iterable[tuple[int, Any]], fields: Sequence[str] | None) -> Iterator[Files]:
    previous = None
    for index, sample in samples:
        key = str(sample.get("__key__", f"{index:09d}")) if isinstance(sample, Mapping) else f"{index:09d}"
        if key == previous:
            raise ValueError(
                f"Sample {index} has the __key__ {key!r} of the one before, and would merge with it."
            )
        previous = key
        files: Files = {}
        for suffix, value in _suffixed(sample, index, fields):
            name = f"{key}.{suffix}"
            if split_name(name) != (key, suffix) or name in files or {"", ".."} & set(name.split("/")):
                raise ValueError(
                    f"Sample {index} cannot be stored as {name!r}. A __key__ must be a relative name with no "
                    "dot in its last part, and fields must differ by more than letter case and have no slash."
                )
            try:
                files[name] = encode(value, suffix)
            except (TypeError, ValueError, OSError) as error:
                raise ValueError(f"Cannot write the field {suffix!r} of sample {index}: {error}.") from error
        if not 0 < sum(len(data) + 4096 for data in files.values()) <= MAX_SAMPLE_BYTES:
            raise ValueError(f"Sample {index} must have fields, of {MAX_SAMPLE_BYTES >> 30} GiB at most.")
        yield files


def _suffixed(sample: Any, index: int, fields: Sequence[str] | None) -> list[tuple[str, Any]]:
    if isinstance(sample, Mapping):
        if fields is not None:
            raise ValueError(f"fields= names the items of tuples, but sample {index} has keys of its own.")
        named = [(str(key).lower(), value) for key, value in sample.items() if not str(key).startswith("__")]
        return [(suffix_for_key(name, value), value) for name, value in named]
    values = sample if isinstance(sample, tuple | list) and not isinstance(sample, Encoded) else [sample]
    if fields is None:
        fields = [suffix_for(value) for value in values]
        if len(set(fields)) < len(fields):
            fields = [f"{place}.{suffix}" for place, suffix in enumerate(fields)]
    if len(fields) != len(values):
        raise ValueError(f"Sample {index} has {len(values)} items, but fields names {len(fields)}.")
    return [(field.lower(), value) for field, value in zip(fields, values, strict=True)]


def _assigned(samples: Iterable[Files], max_samples: int, max_bytes: int) -> Iterator[tuple[int, Files]]:
    shard = count = used = 0
    for files in samples:
        size = sum(map(len, files.values()))
        if count == max_samples or (count and used + size > max_bytes):
            shard, count, used = shard + 1, 0, 0
        count, used = count + 1, used + size
        yield shard, files


def _write(path: Path, samples: Iterable[Files], suffix: str) -> None:
    with path.open("wb") as file:
        with compressing(file, suffix) as target, tarfile.open(fileobj=target, mode="w") as tar:
            for files in samples:
                for name, data in files.items():
                    member = tarfile.TarInfo(name)
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        file.flush()
        os.fsync(file.fileno())


def _counted(samples: Iterable[Files], total: int | None, progress: bool | Progress) -> Iterator[Files]:
    if callable(progress):
        for count, files in enumerate(samples, 1):
            yield files
            progress(count, total)
    elif progress:
        yield from progress_bar("Writing", total, "samples", samples)
    else:
        yield from samples
