"""The one way into the core: programs in, pixels out."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from PIL import Image

from stoker import _native
from stoker._native import Output as Output
from stoker.base.context import current, plain_path
from stoker.base.timer import profiled
from stoker.core.program import Program, table_of_each, table_of_rows
from stoker.core.sources import File, Pixels, Rows, memory_of


def render(programs: Sequence[Program], output: Output, out: npt.NDArray[Any]) -> list[float]:
    """Run program i into `out[i]`, or one program on `Rows` into all of `out`.

    Returns the seconds that each program took.
    """
    timer, deferral = current.context.timer, current.context.deferral
    if deferral is not None:
        deferral.idle_tasks = 0
    if isinstance(rows := programs[0].source, Rows):
        table = table_of_rows(programs[0]) if len(programs) == 1 else table_of_each(programs)[0]
        _native.render_rows(rows.array, rows.indices, table, output, out)
        return []

    table, look_ups = table_of_each(programs)
    sources = [program.source for program in programs]
    natives = tuple([source.native if type(source) is File else source for source in sources])
    with profiled("decode" if type(sources[0]) is File else "render"):
        declined, decoding, transforming = _native.render(natives, table, output, out, look_ups)
    timer.add("transform", sum(transforming))
    if any(decoding):
        timer.add("decode", sum(decoding))
        _count(sources, declined)
    for place in declined:
        with timer.stage("decode"), plain_path():
            pixels = memory_of(sources[place].by_pillow())
        _native.render((pixels,), table[place : place + 1], output, out[place : place + 1], look_ups)
    return list(map(float.__add__, decoding, transforming))


def _count(sources: list[Any], declined: list[int]) -> None:
    usage = current.context.timer.used()
    for place, source in enumerate(sources):
        if type(source) is File and not source.counted:
            source.counted = True
            if place in declined:
                usage.pillow_images[f"damaged {source.native.format}"] += 1
            else:
                usage.native_images += 1


def render_pixels(program: Program) -> Pixels:
    """The result as an HWC array."""
    out = np.empty((1, program.height, program.width, program.channels), np.uint8)
    render([program], bytes_output(program.channels, True), out)
    return out[0]  # type: ignore[no-any-return]


def table_output(
    table: torch.Tensor, channels_last: bool, mean: Sequence[float] = (), std: Sequence[float] = ()
) -> Output:
    """Gives `table[channel, level]` for a level. `mean` and `std` only hint at a faster way to the same."""
    content = table.contiguous().view(torch.uint8).numpy().tobytes()
    return Output(content, table.itemsize, channels_last, mean or [0] * len(table), std or [1] * len(table))


def levels(channels: int) -> torch.Tensor:
    """The table that changes nothing."""
    return torch.arange(256, dtype=torch.uint8, device="cpu").expand(channels, 256)


def after_steps(steps: Iterable[Any], channels: int) -> Any:
    """What the steps make of a PIL image with every level once, in one row."""
    ramp = Image.frombytes("L", (256, 1), bytes(range(256)))
    with plain_path():
        result = ramp.convert("RGB" if channels == 3 else "L")
        for step in steps:
            result = step(result)
    return result


@functools.cache
def bytes_output(channels: int, channels_last: bool) -> Output:
    return table_output(levels(channels), channels_last)


@functools.cache
def unit_output(channels: int, channels_last: bool, divides: bool) -> Output:
    """Floats from 0 to 1. Dividing by 255 and multiplying by its reciprocal round differently."""
    table = levels(channels).float()
    return table_output(table / 255 if divides else table * (1 / 255), channels_last)
