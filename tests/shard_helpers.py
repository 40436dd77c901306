"""Hand-made tar shards, and a place among readers to read them from."""

import io
import itertools
import tarfile
from contextlib import contextmanager

import torch
import torch.utils.data
from PIL import Image

from stoker.base.context import StreamInfo, current


def pack(path, members, format=tarfile.USTAR_FORMAT):
    compression = next((kind for kind in ("gz", "bz2", "xz") if str(path).endswith(kind)), "")
    with tarfile.open(path, f"w:{compression}", format=format) as tar:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return str(path)


def numbered(folder, sizes, suffix=".tar"):
    """Shards whose samples count up from 0. Each takes 2048 bytes."""
    numbers = itertools.count()
    return [
        pack(
            folder / f"s-{place:02}{suffix}",
            [(f"{n}.{kind}", b"%d" % n) for n in itertools.islice(numbers, size) for kind in ("txt", "cls")],
        )
        for place, size in enumerate(sizes)
    ]


def labels(samples):
    return [sample["cls"] for sample in samples]


@contextmanager
def placed(rank=0, world_size=1, worker=0, num_workers=1, epoch=0, seed=0):
    """Read as one worker of one rank would, with failures recorded."""
    errors = []
    current.context.stream = StreamInfo(
        rank, world_size, worker, num_workers, epoch, seed, lambda *e: errors.append(e)
    )
    try:
        yield errors
    finally:
        current.context.stream = None


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def picture(format, mode="RGB"):
    return saved(
        lambda file: Image.effect_mandelbrot((40, 30), (-2, -1, 1, 1), 50).convert(mode).save(file, format)
    )
