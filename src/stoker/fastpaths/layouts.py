"""What is known about how a dataset makes its samples, and the fastest reading that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.base.concurrency import side_by_side
from stoker.base.context import current
from stoker.base.fusion import Fusion, Indices
from stoker.collate.default import default_collate
from stoker.fastpaths.gather import from_start
from stoker.fastpaths.records import Records
from stoker.io.images import Decoded, Encoded, Rows
from stoker.transforms.plan import plan_for

Step = Callable[..., Any]

#: Stands for the target, or a batch of them, in a dataset whose samples are inputs alone.
NO_TARGET = object()


def is_ours(step: Step | None) -> bool:
    return type(step).__module__.startswith("stoker.")


def _read_ahead(image: Any) -> Any:
    """Read an image's file now, while other threads read theirs."""
    if not (isinstance(image, Encoded) and isinstance(image.source, str)):
        return image
    with current.context.timer.stage("read"), open(image.source, "rb") as file:
        return image._replace(source=file.read(), name=image.label)


class Steps(NamedTuple):
    """A dataset's three kinds of transform."""

    transform: Step | None = None
    target_transform: Step | None = None
    transforms: Step | None = None

    def any(self) -> bool:
        return self.transform is not None or self.target_transform is not None or self.transforms is not None

    def run_on(self, sample: Any) -> Any:
        """Transform a sample of any structure: of a tuple or a list, the first two fields."""
        if not self.any():
            return sample
        if not isinstance(sample, tuple | list):
            return self.run(sample, NO_TARGET)
        if len(sample) == 1:
            fields = [self.run(sample[0], NO_TARGET)]
        else:
            fields = self.run(sample[0], sample[1])
            if type(sample) is tuple and len(sample) == 2:
                return fields
            fields = [*fields, *sample[2:]]
        return getattr(sample, "_make", type(sample))(fields)

    def run(self, sample: Any, target: Any, *, fuse_foreign: bool = False) -> Any:
        """Transform one pair, whose image may not be decoded yet.

        Another library's transforms draw other numbers when fused, so that is done only on request.
        """
        transform, target_transform, transforms = self
        if not current.context.has_turn and self.any():
            sample = _read_ahead(sample)
            current.context.take_turn()
        if isinstance(sample, Encoded | Decoded):
            if transform is not None and (fuse_foreign or is_ours(transform)):
                sample, transform = plan_for(transform).apply(sample), None
            else:
                sample = sample.decode()
        if target is NO_TARGET:
            if target_transform is not None or transforms is not None:
                raise TypeError(
                    "`target_transform` and `transforms` need samples that are (input, target) tuples. For "
                    "other samples use `transform`, which is given all of one."
                )
            return sample if transform is None else transform(sample)
        if transforms is not None:
            return transforms(sample, target)
        if transform is not None:
            sample = transform(sample)
        return sample, target if target_transform is None else target_transform(target)


@dataclass(slots=True)
class Columns:
    """Samples that are rows of arrays: no user code and no randomness, so any order of reading will do."""

    take: Callable[[Indices], Any]
    #: Whether a sample is a tuple that starts with a uint8 NumPy image.
    starts_with_image: bool = False
    holds_gil: bool = False

    def fusion(self) -> Fusion:
        return Fusion(self.take, None, ("one gather for each field",), draws=False, holds_gil=self.holds_gil)

    def transformed(self, steps: Steps) -> Fusion:
        if self.starts_with_image and is_ours(steps.transform) and steps.target_transform is None:
            plan = plan_for(steps.transform)

            def batch(indices: Indices) -> list[Any]:
                images, *others = self.take(indices)
                return [plan.fill(Rows(images.numpy(), np.arange(len(indices)))), *others]

            if plan.whole and plan.takes_arrays and not plan.reasons:
                return Fusion(batch, None, plan.fused)
        return unfused("Transforms of the rows of arrays run one sample at a time.")


@dataclass(slots=True)
class Pictures:
    """Samples that are an image and a target, before `steps` act on them."""

    image: Callable[[int], Any]
    target: Callable[[int], Any]
    #: A batch's images, as `Plan.fill` takes them.
    images: Callable[[Indices], Any]
    #: A batch's targets, collated.
    targets: Callable[[Indices], Any]
    steps: Steps

    def sample(self, index: int) -> Any:
        return self.steps.run(self.image(index), self.target(index), fuse_foreign=True)

    def fusion(self) -> Fusion:
        if self.steps.transforms is not None:
            return Fusion(reasons=("Joint `transforms` take an image and its target one sample at a time.",))
        plan = plan_for(self.steps.transform)
        reasons = plan.reasons
        if self.steps.target_transform is not None:
            reasons += ("`target_transform` is your own code, which runs one sample at a time.",)
        elif plan.whole:

            def batch(indices: Indices) -> Any:
                found = self.images(indices)
                if current.context.threads and not isinstance(found, Rows):
                    found = side_by_side(_read_ahead, found)
                images, targets = plan.fill(found), self.targets(indices)
                return images if targets is NO_TARGET else [images, targets]

            return Fusion(batch, self.sample, plan.fused, reasons)
        return Fusion(None, self.sample, plan.fused, reasons)


#: A bare `Fusion` stands for a dataset of which nothing more is known.
Layout = Columns | Pictures | Records | Fusion


def fusion_of(layout: Layout, collate_fn: Any = default_collate) -> Fusion:
    if isinstance(layout, Records):
        return layout.fusion(collate_fn)
    fusion = layout if isinstance(layout, Fusion) else layout.fusion()
    if collate_fn is default_collate:
        return fusion
    return replace(
        fusion, batch=None, reasons=(*fusion.reasons, "collate_fn is given the samples one by one.")
    )


def unfused(reason: str) -> Fusion:
    return Fusion(reasons=(reason,))


def pixel_rows(
    pixels: Any, target: Callable[[int], Any], targets: Callable[[Indices], Any], steps: Steps
) -> Layout:
    """The layout of images that lie in one array or tensor."""
    array = as_pixels(pixels)
    if array is None:
        return unfused("The dataset's `data` is not one uint8 array of grey or RGB images.")

    def images(indices: Indices) -> Rows:
        return Rows(array, from_start(indices, len(array)))

    return Pictures(lambda index: Decoded(array[index]), target, images, targets, steps)


def as_pixels(data: Any) -> Any:
    """`data` as an NHW or NHW3 uint8 array, without a copy. None if it is anything else."""
    if isinstance(data, torch.Tensor) and data.dtype is torch.uint8 and data.is_cpu:
        data = data.numpy()
    if isinstance(data, np.ndarray) and data.dtype == np.uint8 and (data.ndim == 3 or data.shape[3:] == (3,)):
        return data
    return None
