"""A pipeline as native runs and the steps between them."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from PIL import Image

from stoker.base.context import current, plain_path
from stoker.base.fusion import Unscaled
from stoker.base.snapshot import Snapshot
from stoker.compat.torchvision_transforms import differs_on_tensors, steps_of_preset
from stoker.core.sources import holds_image
from stoker.deferred.images import deferred_pixels
from stoker.deferred.scope import Deferral, is_in_task
from stoker.io.images import Decoded, Encoded, Rows
from stoker.transforms import conversion, detection, geometry, mixing
from stoker.transforms.base import Transform, is_stock
from stoker.transforms.containers import Chain, Container
from stoker.transforms.plan.channels_last import is_marked
from stoker.transforms.plan.ending import form_after
from stoker.transforms.plan.filling import render_batch, render_sample, unequal_shapes
from stoker.transforms.plan.lowering import Form
from stoker.transforms.plan.run import Run
from stoker.transforms.plan.sources import decode, suits_core
from stoker.transforms.plan.steps import Step, flattened, known, watch_steps
from stoker.tv_tensors.kinds import plain

_UNKNOWN = "has no twin"


class Plan:
    """Gives what calling the steps one by one gives, from the same random keys."""

    def __init__(self, transform: Any) -> None:
        self._snapshot: Snapshot | None = None
        steps = [] if transform is None else list(flattened(transform))
        self._stages: list[Run | Step] = []
        self._obstacles: list[tuple[Step, str]] = []
        run, form = Run(), Form.PILLOW
        twins = []
        for step in steps:
            if step.twin is None:
                why: str | None = _UNKNOWN
            elif form is not Form.PILLOW and differs_on_tensors(step.original):
                why, step = "treats tensors in a way of its own", Step(step.original, None)
            elif form is Form.PILLOW or run.steps:
                why = run.take(step)
            else:
                why = "is given a tensor by a step that is not fused"
            if why:
                self._obstacles.append((step, why))
                self._stages.append(step)
                run = Run()
            elif len(run.steps) == 1:
                self._stages.append(run)
            form = form_after(step.twin, form)
            twins.append(step.twin)

        #: Whether no code of the user's runs and the result is one tensor, as `fill` requires.
        self.whole = form is not Form.PILLOW and all(map(_gives_one_image, twins))
        self._steps, self._form = steps, form
        self._for_tensors: dict[type, Plan | None] = {}

    @property
    def fused(self) -> tuple[str, ...]:
        return tuple(stage.name for stage in self._stages if isinstance(stage, Run))

    @property
    def reasons(self) -> tuple[str, ...]:
        reasons = [
            f"{step.name} runs sample by sample: it {step.why_unknown if why is _UNKNOWN else why}."
            for step, why in self._obstacles
        ]
        if self._form is Form.PILLOW and all(step.twin is not None for step in self._steps):
            reasons.append("The transform ends in no tensor, so images are not written into the batch.")
        return tuple(reasons)

    @property
    def takes_arrays(self) -> bool:
        """Whether the steps make of a uint8 NumPy image what they make of a PIL one."""
        return all(_takes_arrays(step.original) for step in self._steps)

    def for_tensors(self, to_tensor: type[Transform]) -> "Plan | None":
        """The plan for uint8 tensors such as `to_tensor` makes, if it is one run that ends in floats."""
        if to_tensor not in self._for_tensors:
            plan = Plan(Chain([to_tensor(), *[step.original for step in self._steps]]))
            is_one_run = plan.whole and not plan._obstacles and plan._form is Form.VALUES
            # torchvision's steps make their own draws on tensors.
            self._for_tensors[to_tensor] = plan if is_one_run and self.takes_arrays else None
        return self._for_tensors[to_tensor]

    def is_current(self) -> bool:
        """Whether the transform is still as it was. Only a kept plan knows."""
        return self._snapshot is not None and self._snapshot.is_current()

    def apply(self, image: Any) -> Any:
        """Transform one sample. An `Encoded` or a `Decoded` stands for a PIL image."""
        for stage in self._stages:
            if isinstance(stage, Run) and suits_core(image):
                image = self._run(stage, image)
                continue
            image = decode(image)
            # torchvision's steps are replaced only where that keeps all the draws of a batch on its keys.
            replaced = self.whole and isinstance(image, Image.Image | torch.Tensor)
            with current.context.timer.stage("transform"):
                for step in stage.steps if isinstance(stage, Run) else [stage]:
                    image = step.twin(image) if replaced else step.original(image)
        return decode(image)

    def _run(self, run: Run, image: Encoded | Decoded | Image.Image) -> Any:
        context = current.context
        # On a deferred image the steps themselves add to the program, and leave it open for the next ones.
        if not context.fuse or (run.gives_image and deferred_pixels(image) is not None):
            return _step_by_step(run, image)
        generator = context.generator or torch.default_generator
        before = generator.get_state()
        try:
            sample = render_sample(run, image)
        except Exception as error:
            generator.set_state(before)  # So a bad file draws nothing, whether or not it came by a cache.
            if not is_in_task():
                raise
            failure = error.with_traceback(None)
        else:
            if isinstance(sample, Image.Image) and not self.whole:  # The user's code may look at its `info`.
                sample.info = image.info.copy() if isinstance(image, Image.Image) else image.metadata()
            return sample
        with plain_path():
            sample = _step_by_step(run, image)
        context.timer.used().note_failure(run.name, failure)
        return sample

    def fill(self, images: Sequence[Any] | Rows) -> torch.Tensor | Unscaled:
        """The stack of `apply` over the images, in memory from the context."""
        if not self.whole or not len(images):
            raise ValueError("Only a plan that is whole can fill a batch, and only of one image or more.")
        if isinstance(images, Rows):
            suits = holds_image(images.array.dtype, images.shape)
        else:
            suits = all(map(suits_core, images))
        if suits and len(self._stages) == 1 and isinstance(run := self._stages[0], Run):
            return render_batch(run, images)
        with Deferral():
            return self._stack(images)

    def _stack(self, images: Sequence[Any] | Rows) -> torch.Tensor:
        first, allocate = self.apply(images[0]), current.context.allocate
        channels, height, width = first.shape
        if is_marked(first):
            batch = allocate((len(images), height, width, channels), first.dtype).permute(0, 3, 1, 2)
        else:
            batch = allocate((len(images), channels, height, width), first.dtype)
        for place in range(len(images)):
            sample = self.apply(images[place]) if place else first
            if sample.shape != first.shape:
                raise unequal_shapes(first.shape, place, sample.shape)
            if sample.dtype != first.dtype:
                raise TypeError(f"Image {place} of the batch holds {sample.dtype}, the first {first.dtype}.")
            batch[place] = plain(sample)
        return batch


def _step_by_step(run: Run, image: Any) -> Any:
    image = decode(image)
    with current.context.timer.stage("transform"):
        for step in run.steps:
            image = step.twin(image)
    return image


def _gives_one_image(step: Any, nested: bool = False) -> bool:
    """Whether the step turns one image into one, of a type that does not depend on chance."""
    if isinstance(step, Container):
        return all(_gives_one_image(child, nested=True) for child in step.transforms)
    home = type(step).__module__
    if home in (detection.__name__, mixing.__name__) or (nested and home == conversion.__name__):
        return False
    return step is not None and not isinstance(step, geometry.FiveCrop)


def _takes_arrays(step: Any) -> bool:
    if not is_stock(step) or isinstance(step, conversion.PILToTensor):
        return False
    return not isinstance(step, Container) or all(map(_takes_arrays, step.transforms))


_NOTHING = Plan(None)
#: By the `id` of the transform, which a plan keeps alive. A plan lasts only as long as someone holds it,
#: since it may hold the user's methods, and through those a whole dataset.
_plans: WeakValueDictionary[int, Plan] = WeakValueDictionary()


def plan_for(transform: Any) -> Plan:
    """The plan for a transform as it is now: None, one step, or a Compose of Stoker's or torchvision's."""
    return _NOTHING if transform is None else kept_plan(transform) or Plan(transform)


def kept_plan(transform: Any) -> Plan | None:
    """The plan that lasts until the transform is changed. None if the transform is the user's own code."""
    plan = _plans.get(id(transform))
    return plan if plan and plan.is_current() else new_plan(transform)


def new_plan(transform: Any) -> Plan | None:
    """Replace the kept plan. Stoker's transforms hold theirs; for torchvision's, the caller must."""
    preset = steps_of_preset(transform)
    if preset is None and known(transform) is None:
        return None
    snapshot = Snapshot()
    if preset is None:
        watch_steps(snapshot, transform)
    else:
        snapshot.watch_settings(transform)
    plan = _plans[id(transform)] = Plan(preset or transform)
    plan._snapshot = snapshot
    if isinstance(transform, Transform):
        transform._plan = plan
    return plan
