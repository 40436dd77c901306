"""Start a program on an image of any kind."""

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

from PIL import Image

from stoker.base.context import current
from stoker.core import sources
from stoker.core.program import Program
from stoker.core.sources import CHANNELS, holds_image, open_files
from stoker.deferred.images import program_of
from stoker.io.images import Decoded, Encoded


def suits_core(image: Any) -> bool:
    """Whether this is, or stands for, a PIL image of mode RGB or L."""
    if isinstance(image, Encoded):
        return image.mode in CHANNELS
    if isinstance(image, Decoded):
        return holds_image(image.pixels.dtype, image.pixels.shape)
    return isinstance(image, Image.Image) and image.mode in CHANNELS and 0 not in image.size


def in_groups(images: Sequence[Any]) -> Iterator[tuple[list[Program], list[float]]]:
    """Open the images a group at a time. Gives a program for each, and the seconds that each has taken."""
    done = 0
    while done < len(images):
        files = iter(open_files([image.request() for image in images[done:] if isinstance(image, Encoded)]))
        programs: list[Program] = []
        seconds: list[float] = []
        held = 0
        for image in images[done:]:
            file = next(files, ...) if isinstance(image, Encoded) else None
            if file is ...:
                break
            if file is not None:
                program, taken = Program.of(file), file.native.read_seconds
            elif isinstance(image, Decoded):
                program, taken = Program.of(image.pixels), 0.0
            else:
                started = perf_counter()
                program = program_of(decode(image))
                taken = perf_counter() - started
                held += 4 * program.height * program.width
            programs.append(program)
            seconds.append(taken)
            if held > sources.GROUP_BYTES:
                yield programs, seconds
                done += len(programs)
                programs, seconds, held = [], [], 0
        if programs:
            yield programs, seconds
            done += len(programs)


def decode(image: Any) -> Any:
    """The PIL image that an `Encoded` or a `Decoded` stands for. Anything else passes."""
    if isinstance(image, Encoded):
        with current.context.timer.stage("decode"):
            return image.decode()
    return image.decode() if isinstance(image, Decoded) else image
