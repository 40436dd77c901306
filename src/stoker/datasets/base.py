"""What Stoker's map-style datasets share: three kinds of transform, the cache, and the fast paths."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from stoker.base.fusion import Indices, Unscaled
from stoker.collate.default import default_collate
from stoker.containers import ConcatDataset, length
from stoker.datasets.cache import Budget, Cache, make_cache
from stoker.fastpaths.layouts import Layout, Pictures, Step, Steps, as_pixels, is_ours, pixel_rows, unfused
from stoker.fastpaths.nesting import columns_layout
from stoker.fastpaths.recognise import Kind, layout_of, register
from stoker.io.images import Decoded, Encoded
from stoker.transforms.plan import plan_for


def check_transforms(transform: Step | None, target_transform: Step | None, transforms: Step | None) -> None:
    if transforms is not None and (transform is not None or target_transform is not None):
        raise ValueError(
            "`transforms` acts on a sample and its target together, and so excludes `transform` and "
            "`target_transform`. Give one or the other."
        )


class TransformingDataset(Dataset[Any]):
    """Holds the transforms, which are the user's to change at any time."""

    transform: Step | None = None
    target_transform: Step | None = None
    transforms: Step | None = None

    def __init__(
        self,
        transform: Step | None = None,
        target_transform: Step | None = None,
        *,
        transforms: Step | None = None,
    ) -> None:
        check_transforms(transform, target_transform, transforms)
        self.transform = transform
        self.target_transform = target_transform
        self.transforms = transforms

    def _steps(self) -> Steps:
        steps = Steps(self.transform, self.target_transform, self.transforms)
        check_transforms(*steps)
        return steps

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} of {length(self):,} samples"]
        if (root := getattr(self, "root", None)) is not None:
            lines.append(f"root: {root}")
        lines += self.extra_repr().splitlines()
        for name in Steps._fields:
            if (step := getattr(self, name)) is not None:
                lines += f"{name}: {step!r}".splitlines()
        return "\n    ".join(lines)

    def __add__(self, other: Dataset[Any]) -> ConcatDataset[Any]:
        return ConcatDataset([self, other])


class PairDataset(TransformingDataset):
    """A dataset of (input, target). A subclass writes `__len__`, `_input` and `_target`."""

    def __getitem__(self, index: Any) -> Any:
        return self._steps().run(self._input(index), self._target(index))

    def _input(self, index: int) -> Any:
        raise NotImplementedError

    def _target(self, index: int) -> Any:
        raise NotImplementedError

    def _columns(self) -> tuple[Any, Any] | None:
        """The arrays whose rows are the inputs and the targets, if there are such."""
        return None

    def _path(self, index: int) -> str | None:
        return None

    def _layout(self) -> Layout:
        if self._steps().any():
            return unfused(f"The transforms of a {type(self).__name__} run one sample at a time.")
        columns = self._columns()
        if columns is None:
            return unfused(f"A {type(self).__name__} reads its samples one at a time.")
        return columns_layout(columns)


class ImageDataset(PairDataset):
    """A dataset of (image, target). A subclass writes `__len__`, `_target`, and `_image` or `_pixels`."""

    _cache: Cache | None = None

    def __init__(
        self,
        transform: Step | None = None,
        target_transform: Step | None = None,
        *,
        transforms: Step | None = None,
        cache: Budget | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms)
        self._cache = make_cache(cache)

    def _image(self, index: int) -> Any:
        """One image, best as `Encoded`."""
        pixels = self._pixels()
        if (array := as_pixels(pixels)) is not None:
            return Decoded(array[index])
        return Image.fromarray(np.asarray(pixels[index]))

    def _pixels(self) -> Any:
        """All the images, if they lie in one uint8 array or tensor."""
        return None

    def _targets(self, indices: Indices) -> Any:
        """The targets of a batch, collated."""
        return default_collate(tuple([self._target(index) for index in indices.tolist()]))

    def _user_code(self) -> str | None:
        """Why reading a sample runs code of the user's, if it does."""
        return None

    def _cached(self, image: Any) -> Any:
        return self._cache.image(image) if self._cache and isinstance(image, Encoded) else image

    def _input(self, index: int) -> Any:
        return self._cached(self._image(index))

    def _inputs(self, indices: Indices) -> list[Any]:
        return [self._input(index) for index in indices.tolist()]

    def _path(self, index: int) -> str | None:
        image = self._image(index)
        return image.label if isinstance(image, Encoded) else None

    def _layout(self) -> Layout:
        if reason := self._user_code():
            return unfused(reason)
        if (pixels := self._pixels()) is not None:
            return pixel_rows(pixels, self._target, self._targets, self._steps())
        return Pictures(self._input, self._target, self._inputs, self._targets, self._steps())

    @property
    def __getitems__(self) -> Callable[[list[Any]], list[Any]]:
        """Small images, transformed together for loaders that know nothing of the fast paths."""
        # A wrapper's `__getattr__` would hand this to the loader, which then skips the wrapper.
        forwarded = sys._getframe(1).f_code.co_name in ("__getattr__", "__getattribute__")
        if forwarded or self._pixels() is None:
            raise AttributeError("__getitems__")
        return self._read_together

    def _read_together(self, indices: list[Any]) -> list[Any]:
        layout = layout_of(self)
        if not isinstance(layout, Pictures) or not _fills_alike(layout.steps) or len(indices) < 2:
            return [self[index] for index in indices]
        first, rest = self[indices[0]], indices[1:]
        # A batch keeps neither the subclass nor the attributes of a tensor.
        if type(first[0]) is torch.Tensor and not vars(first[0]):
            with suppress(RuntimeError):  # Images that come out in different sizes fit no batch.
                images = plan_for(self.transform).fill(layout.images(np.array(rest, dtype=np.int64)))
                if isinstance(images, Unscaled):
                    images = images.scale(images.pixels)
                return [first, *zip(images.unbind(), map(self._target, rest), strict=True)]
        return [first, *(self[index] for index in rest)]


def _fills_alike(steps: Steps) -> bool:
    """Whether a filled batch holds just what `__getitem__` gives."""
    return steps.target_transform is None and is_ours(steps.transform) and plan_for(steps.transform).whole


register(f"{__name__}.PairDataset", Kind(lambda d: d._layout(), lambda d, index: d._path(index)))
