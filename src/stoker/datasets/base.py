"""What Stoker's map-style datasets share: three kinds of transform, the cache, and the fast paths."""

from typing import Any, ClassVar

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from stoker.base.fusion import Indices
from stoker.collate.default import default_collate
from stoker.containers import ConcatDataset, length
from stoker.datasets.cache import Budget, Cache, make_cache
from stoker.fastpaths.layouts import Layout, Pictures, Step, Steps, as_pixels, pixel_rows, unfused
from stoker.fastpaths.nesting import columns_layout
from stoker.fastpaths.recognise import Kind, register
from stoker.io.images import Decoded, Encoded
from stoker.storage.remote.urls import shown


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
    _joint: Step | None = None
    _constructed_with = Steps()
    #: The attributes that torchvision's class of the same name never looks at again. A subclass written for
    #: it may keep transforms there, which its own `__getitem__` applies.
    _free_for_subclasses: ClassVar[tuple[str, ...]] = ()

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
        self._constructed_with = Steps(transform, target_transform, transforms)

    @property
    def transforms(self) -> Step | None:
        """The joint transform or, as in torchvision, `transform` and `target_transform` joined into one."""
        separate = Steps(self.transform, self.target_transform)
        return separate.run if self._joint is None and separate.any() else self._joint

    @transforms.setter
    def transforms(self, transforms: Step | None) -> None:
        self._joint = transforms

    def _steps(self) -> Steps:
        steps = Steps(self.transform, self.target_transform, self._joint)
        if self._free_for_subclasses and type(self).__getitem__ is not PairDataset.__getitem__:
            given = self._constructed_with
            steps = steps._replace(**{name: getattr(given, name) for name in self._free_for_subclasses})
        check_transforms(*steps)
        return steps

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} of {length(self):,} samples"]
        if (root := getattr(self, "root", None)) is not None:
            lines.append(f"root: {shown(str(root))}")
        lines += self.extra_repr().splitlines()
        for name, step in Steps(self.transform, self.target_transform, self._joint)._asdict().items():
            if step is not None:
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
    """A dataset of (image, target). A subclass writes `__len__`, `_target`, and `_image` or `_pixels`.

    There is no `__getitems__`: a user's wrapper that forwards unknown attributes would hand it to the loader,
    which would then skip the wrapper's own `__getitem__`.
    """

    _free_for_subclasses: ClassVar[tuple[str, ...]] = ("transforms",)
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
        return self._cache.image(image) if self._cache else image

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


register(f"{__name__}.PairDataset", Kind(lambda d: d._layout(), lambda d, index: d._path(index)))
