"""Neighbouring steps that the core does in one call."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import torch
from PIL import Image

from stoker import _native
from stoker.base.fusion import Unscaled
from stoker.base.meter import SLOWEST_KEPT, profiled
from stoker.base.workspace import Allocate, allocate_plainly, current, draw_keys
from stoker.io.images import Encoded, Rows
from stoker.transforms.containers import Container
from stoker.transforms.conversion import PILToTensor, ToPureTensor
from stoker.transforms.noise import RandomErasing
from stoker.transforms.plan.channels_last import ToChannelsLast
from stoker.transforms.plan.ending import Batch, Ending, form_after, is_pointwise
from stoker.transforms.plan.instructions import GREY, Program, Table, table_of_batch, table_of_each
from stoker.transforms.plan.lowering import Form, draws_for_batches, has_lowering, lower, obstacle
from stoker.transforms.plan.sources import Source, by_pillow, in_groups
from stoker.transforms.plan.steps import Step
from stoker.transforms.rng import BatchRng, Rng, fresh_rng


class Run:
    """Instructions on bytes, then one table for the pointwise steps, then erasing in the batch itself."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._form = Form.PILLOW
        self._lowered: list[Any] = []
        self._pointwise: list[Any] = []
        self._erasers: list[RandomErasing] = []
        self._endings: dict[tuple[int, bool], Ending] = {}
        #: The keys that one sample takes. None where that depends on the draws.
        self._keys: int | None = 0
        self._draws_for_batches = True

    def take(self, step: Step) -> str | None:
        """Add a step to the end, or say why it cannot be."""
        twin = step.twin
        if self.steps and isinstance(self.steps[-1].twin, ToChannelsLast):
            return "follows ToChannelsLast, which belongs at the end"
        if isinstance(twin, RandomErasing) and self._form is not Form.PILLOW:
            self._erasers.append(twin)
        elif self._erasers and not isinstance(twin, ToPureTensor | ToChannelsLast):
            return "follows RandomErasing"
        elif is_pointwise(twin, self._form):
            self._pointwise.append(twin)
        elif why := obstacle(twin, self._form):
            return why
        if has_lowering(twin):
            self._lowered.append(twin)
        self.steps.append(step)
        self._form = form_after(twin, self._form)
        self._keys = None if self._keys is None or isinstance(twin, Container) else self._keys + twin.random
        self._draws_for_batches &= draws_for_batches(twin) or is_pointwise(twin, self._form)
        return None

    def apply(self, image: Any) -> Any:
        filling = _Filling(self, 1, allocate_plainly, defer=False)
        filling.add_images([image])
        sample = filling.ending.sample(filling.batch)
        if isinstance(sample, Image.Image) and isinstance(image, Image.Image):
            sample.info = image.info.copy()
        return sample

    def fill(self, images: Sequence[Any] | Rows) -> torch.Tensor | Unscaled:
        workspace = current.workspace
        filling = _Filling(self, len(images), workspace.allocate, workspace.defer_scaling)
        if isinstance(images, Rows):
            filling.add_rows(images)
        else:
            seconds = filling.add_images(images)
            for place in heapq.nlargest(SLOWEST_KEPT, range(len(seconds)), seconds.__getitem__):
                workspace.meter.note_sample(place, seconds[place])
        tensor = filling.batch.tensor
        return tensor if filling.deferred is None else replace(filling.deferred, pixels=tensor)

    def ending(self, channels: int, unscaled: bool = False) -> Ending:
        if (ending := self._endings.get((channels, unscaled))) is None:
            steps = [PILToTensor()] if unscaled else self._pointwise
            ending = self._endings[channels, unscaled] = Ending(steps, channels)
        return ending

    def draw_each(self, shapes: Sequence[tuple[int, ...]]) -> tuple[list[Program], list[Any]]:
        """A program for each image, and (place, step, erasure) for each patch to erase."""
        next_rng: Callable[[], Rng] = fresh_rng
        if self._keys:
            next_rng = map(Rng, draw_keys(len(shapes) * self._keys).tolist()).__next__
        programs, erasures = [], []
        for place, shape in enumerate(shapes):
            program = lower(self._lowered, Program(*shape), next_rng)
            for step in self._erasers:
                if erasure := step.draw(next_rng(), (program.height, program.width)):
                    erasures.append((place, step, erasure))
            programs.append(self._widened(program))
        return programs, erasures

    def draw_together(self, shape: tuple[int, ...], count: int) -> Program | None:
        """One program for images of one shape, with arrays for what differs. None if a step cannot."""
        if not self._draws_for_batches:
            return None
        keys = draw_keys(count * self._keys).reshape(count, -1).T if self._keys else ()
        return self._widened(lower(self._lowered, Program(*shape), map(BatchRng, keys).__next__))

    @property
    def erases(self) -> bool:
        return bool(self._erasers)

    def _widened(self, program: Program) -> Program:
        if (channels := self.ending(program.channels).channels) != program.channels:
            # The ending of the grey image stays, so `program.channels` does.
            program.add(GREY, channels)
        return program


class _Filling:
    """One batch in the making. Its shape is known only once the first image's parameters are drawn."""

    batch: Batch
    ending: Ending

    def __init__(self, run: Run, count: int, allocate: Allocate, defer: bool) -> None:
        self._run, self._count, self._allocate, self._defer = run, count, allocate, defer
        self._shape: tuple[int, int, int] | None = None
        self.deferred: Unscaled | None = None

    def add_rows(self, rows: Rows) -> None:
        started, shape = perf_counter(), rows.array.shape[1:]
        with profiled("transform"):
            if (program := self._run.draw_together(shape, len(rows))) is not None:
                self._make_room([program], 0)
                table, erasures = table_of_batch(program, len(rows)), []
            else:
                table, erasures = self._draw([shape] * len(rows), 0)
            _native.render_rows(rows.array, rows.indices, table, self.ending.output, self.batch.array)
            self._erase(erasures, 0)
        current.workspace.meter.add("transform", perf_counter() - started)

    def add_images(self, images: Sequence[Any]) -> list[float]:
        """Returns the seconds that each image took."""
        seconds: list[float] = []
        for sources, opening in in_groups(images):
            rendering = self._add_group(images, sources, len(seconds))
            seconds += map(float.__add__, opening, rendering)
        return seconds

    def _add_group(self, images: Sequence[Any], sources: list[Source], start: int) -> list[float]:
        meter, started = current.workspace.meter, perf_counter()
        with profiled("transform"):
            table, erasures = self._draw([source.shape for source in sources], start)
            output, out = self.ending.output, self.batch.array[start : start + len(sources)]
            with profiled("decode" if isinstance(images[start], Encoded) else "render"):
                declined, decoding, transforming = _native.render(tuple(sources), table, output, out)
            for place in declined:
                before = perf_counter()
                source = by_pillow(images[start + place])  # This raises if the file is damaged.
                started += perf_counter() - before
                _native.render((source,), table[place : place + 1], output, out[place : place + 1])
            self._erase(erasures, start)
        if decoded := sum(decoding):
            meter.add("decode", decoded)
        meter.add("transform", perf_counter() - started - decoded)
        return list(map(float.__add__, decoding, transforming))

    def _draw(self, shapes: Sequence[tuple[int, ...]], start: int) -> tuple[Table, list[Any]]:
        programs, erasures = self._run.draw_each(shapes)
        self._make_room(programs, start)
        return table_of_each(programs), erasures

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
