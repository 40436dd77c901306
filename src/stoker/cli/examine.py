"""Decoding many files at once, to learn what each holds."""

import hashlib
import math
import os
import random
import re
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt
from PIL import ExifTags, Image

from stoker.base.cpus import usable_cpus
from stoker.base.progress import progress_bar
from stoker.cli.outcome import listing
from stoker.io.images import Encoded

# Each holds one decoded image.
_MOST_WORKERS = 16

Found = TypeVar("Found")


class Sound(NamedTuple):
    path: str
    file_size: int
    format: str
    mode: str
    size: tuple[int, int]
    #: Whether its EXIF orientation asks for a turn or a flip.
    turned: bool
    #: Of the RGB pixels that a dataset gives, so that a copy with other metadata has the same.
    digest: bytes
    #: How many pixels have each level, as (3, 256).
    histogram: npt.NDArray[Any]
    #: What those pixels lose of the stored ones, if anything.
    loss: str | None


class Damaged(NamedTuple):
    path: str
    error: str


def examine(paths: Sequence[str], workers: int | None = None) -> Iterator[Sound | Damaged]:
    return in_threads(_examine, paths, workers)


def in_threads(look: Callable[[str], Found], paths: Sequence[str], workers: int | None) -> Iterator[Found]:
    with closing(_examined(look, paths, workers)) as files:
        yield from progress_bar("Decoding", len(paths), "files", files)


def _examined(
    look: Callable[[str], Found], paths: Sequence[str], workers: int | None
) -> Generator[Found, None, None]:
    """In order. Pillow decodes outside the GIL, and only a few files are under way at a time."""
    workers = workers or min(usable_cpus(), _MOST_WORKERS)
    pending: deque[Future[Found]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for place in range(len(paths)):
            ahead = paths[place + len(pending) : place + 4 * workers]
            pending.extend(pool.submit(look, path) for path in ahead)
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def choose(paths: Sequence[str], count: int, seed: int) -> tuple[dict[str, int], list[Damaged]]:
    """Up to `count` random files that decode, with their pixel counts, and the damaged ones on the way."""
    sound, damaged = {}, []
    shuffled = random.Random(seed).sample(paths, len(paths))
    with (
        closing(_examined(_examine, shuffled, None)) as files,
        progress_bar("Decoding", min(count, len(paths)), "files") as bar,
    ):
        for file in files:
            if isinstance(file, Damaged):
                damaged.append(file)
                continue
            sound[file.path] = math.prod(file.size)
            bar.update()
            if len(sound) == count:
                break
    return sound, damaged


def damage_listing(heading: str, damaged: Iterable[Damaged]) -> list[str]:
    return listing(heading, [f"{path}: {error}" for path, error in damaged], most=100)


def _examine(path: str) -> Sound | Damaged:
    try:
        if damaged := irregular(path):
            return damaged
        size = os.path.getsize(path)
        image, loss = Encoded(path).decode_with_loss()
        with Image.open(path) as stored:
            kind, mode = stored.format or "unknown", stored.mode
    except (OSError, Image.DecompressionBombError) as error:
        return Damaged(path, cause_of(error, path))
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    histogram = np.reshape(image.histogram(), (3, 256))
    return Sound(path, size, kind, mode, image.size, _is_turned(image), digest.digest(), histogram, loss)


def irregular(path: str) -> Damaged | None:
    """Opening a pipe would wait for ever."""
    return None if stat.S_ISREG(os.stat(path).st_mode) else Damaged(path, "it is not a regular file")


def cause_of(error: BaseException, path: str) -> str:
    """Without the file's name and the advice, which is for a loader's user."""
    if isinstance(error, FileNotFoundError) and os.path.islink(path):
        return "it is a link to nothing"
    message = getattr(error, "strerror", None) or str(error)
    return re.sub(rf"^(Cannot \w+ )?{re.escape(path)}[:,]? ", "", message).partition(". Repair ")[0]


def _is_turned(image: Image.Image) -> bool:
    try:
        return image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    except Exception:  # Broken metadata, which Pillow reports with many types, harms no pixel.
        return False
