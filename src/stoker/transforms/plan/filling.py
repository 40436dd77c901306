"""Carry out a run, on one image or on a batch."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from stoker.base.context import Allocate, allocate_plainly, current
from stoker.base.fusion import Unscaled
from stoker.base.timer import SLOWEST_KEPT
from stoker.core.program import Program
from stoker.core.render import render
from stoker.io.images import Rows
from stoker.transforms.plan.ending import Batch, Ending
from stoker.transforms.plan.run import Run
from stoker.transforms.plan.sources import in_groups


def render_sample(run: Run, image: Any) -> Any:
    filling = _Filling(run, 1, allocate_plainly, defer=False)
    filling.add_images([image])
    return filling.ending.sample(filling.batch)


def render_batch(run: Run, images: Sequence[Any] | Rows) -> torch.Tensor | Unscaled:
    context = current.context
    filling = _Filling(run, len(images), context.allocate, context.defer_scaling)
    if isinstance(images, Rows):
        filling.add_rows(images)
    else:
        seconds = filling.add_images(images)
        for place in heapq.nlargest(SLOWEST_KEPT, range(len(seconds)), seconds.__getitem__):
            context.timer.note_sample(place, seconds[place])
    tensor = filling.batch.tensor
    return tensor if filling.deferred is None else replace(filling.deferred, pixels=tensor)


class _Filling:
    """One batch in the making. Its shape is known only once the first image's parameters are drawn."""

    batch: Batch
    ending: Ending

    def __init__(self, run: Run, count: int, allocate: Allocate, defer: bool) -> None:
        self._run, self._count, self._allocate, self._defer = run, count, allocate, defer
        self._shape: tuple[int, int, int] | None = None
        self.deferred: Unscaled | None = None

    def add_rows(self, rows: Rows) -> None:
        with current.context.timer.stage("transform"):
            if (program := self._run.draw_together(rows)) is None:
                self._add([Program.of(rows) for _ in range(len(rows))], 0)
            else:
                self._make_room([program], 0)
                render([program], self.ending.output, self.batch.array)

    def add_images(self, images: Sequence[Any]) -> list[float]:
        """Returns the seconds that each image took."""
        seconds: list[float] = []
        for programs, opening in in_groups(images):
            with current.context.timer.stage("transform"):
                seconds += map(float.__add__, opening, self._add(programs, len(seconds)))
        return seconds

    def _add(self, programs: list[Program], start: int) -> list[float]:
        erasures = self._run.draw_each(programs)
        self._make_room(programs, start)
        seconds = render(programs, self.ending.output, self.batch.array[start : start + len(programs)])
        self._erase(erasures, start)
        return seconds

    def _make_room(self, programs: Sequence[Program], start: int) -> None:
        for place, program in enumerate(programs, start):
            shape = self._run.ending(program.channels).channels, program.height, program.width
            if self._shape is None:
                self._shape = shape
                self.ending = self._run.ending(program.channels)
                if self._defer and self.ending.deferred is not None and not self._run.erases:
                    self.deferred = self.ending.deferred
                    self.ending = self._run.ending(shape[0], unscaled=True)
                self.batch = self.ending.allocate(self._allocate, self._count, *shape[1:])
            elif shape != self._shape:
                raise unequal_shapes(self._shape, place, shape)

    def _erase(self, erasures: list[Any], start: int) -> None:
        for place, step, erasure in erasures:
            top, left, height, width = erasure.window
            patch = step.patch(erasure, self.ending.channels)
            self.batch.tensor[start + place, :, top : top + height, left : left + width] = patch


def unequal_shapes(first: Sequence[int], place: int, other: Sequence[int]) -> RuntimeError:
    return RuntimeError(
        f"The images of a batch must have one shape, but the first is {tuple(first)} and number {place} is "
        f"{tuple(other)}. Resize or crop them to one size, or collate with stoker.collate.Pad."
    )
