"""Neighbouring steps that the core does in one call."""

from collections.abc import Callable, Sequence
from typing import Any

from stoker.base.context import draw_keys
from stoker.core.program import GREY, Program
from stoker.io.images import Rows
from stoker.transforms.containers import Container
from stoker.transforms.conversion import Normalize, PILToTensor, ToPureTensor
from stoker.transforms.noise import RandomErasing
from stoker.transforms.plan.channels_last import ToChannelsLast
from stoker.transforms.plan.ending import Ending, form_after, is_pointwise
from stoker.transforms.plan.lowering import Form, draws_for_batches, has_lowering, lower, obstacle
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
        elif isinstance(twin, Normalize) and self._form is Form.PILLOW:
            return "follows no step that is known to give a tensor"
        elif why := obstacle(twin, self._form):
            return why
        if has_lowering(twin):
            self._lowered.append(twin)
        self.steps.append(step)
        self._form = form_after(twin, self._form)
        self._keys = None if self._keys is None or isinstance(twin, Container) else self._keys + twin.random
        self._draws_for_batches &= draws_for_batches(twin) or is_pointwise(twin, self._form)
        return None

    def ending(self, channels: int, unscaled: bool = False) -> Ending:
        if (ending := self._endings.get((channels, unscaled))) is None:
            steps = [PILToTensor()] if unscaled else self._pointwise
            ending = self._endings[channels, unscaled] = Ending(steps, channels)
        return ending

    def draw_each(self, programs: Sequence[Program]) -> list[Any]:
        """Extend the program of each image. Returns (place, step, erasure) for each patch to erase."""
        next_rng: Callable[[], Rng] = fresh_rng
        if self._keys:
            next_rng = map(Rng, draw_keys(len(programs) * self._keys).tolist()).__next__
        erasures = []
        for place, program in enumerate(programs):
            lower(self._lowered, program, next_rng)
            for step in self._erasers:
                if erasure := step.draw(next_rng(), (program.height, program.width)):
                    erasures.append((place, step, erasure))
            self._widened(program)
        return erasures

    def draw_together(self, rows: Rows) -> Program | None:
        """One program for images of one shape, with arrays for what differs. None if a step cannot."""
        if not self._draws_for_batches:
            return None
        keys = draw_keys(len(rows) * self._keys).reshape(len(rows), -1).T if self._keys else ()
        return self._widened(lower(self._lowered, Program.of(rows), map(BatchRng, keys).__next__))

    @property
    def name(self) -> str:
        return " + ".join(step.name for step in self.steps)

    @property
    def gives_image(self) -> bool:
        return self._form is Form.PILLOW

    @property
    def erases(self) -> bool:
        return bool(self._erasers)

    def _widened(self, program: Program) -> Program:
        if (channels := self.ending(program.channels).channels) != program.channels:
            # The ending of the grey image stays, so `program.channels` does.
            program.add(GREY, channels)
        return program
