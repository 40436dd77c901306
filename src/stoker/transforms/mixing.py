"""Transforms of a whole batch, which mix each sample with the one before it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch

from stoker.base.tree import leaves_of, map_leaves
from stoker.base.windows import Window
from stoker.transforms.arguments import Size
from stoker.transforms.base import Transform
from stoker.transforms.functional.inputs import TARGETS, as_float, rounded_to
from stoker.transforms.rng import Rng
from stoker.transforms.samples import check_labels_getter, find_labels, roles_of
from stoker.tv_tensors.kinds import kind_of, plain, rewrap


class Mix(NamedTuple):
    #: How much of each sample is its own.
    share: float
    window: Window | None = None


class Mixing(Transform):
    random = True
    _shown = ("alpha", "num_classes")

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: Callable[[Any], Any] | str | None = "default",
    ) -> None:
        super().__init__()
        if alpha <= 0:
            raise ValueError(f"alpha must be positive, not {alpha}.")
        self.alpha = float(alpha)
        self.num_classes = num_classes
        self.labels_getter = check_labels_getter(labels_getter)

    def _share(self, rng: Rng) -> float:
        return np.random.default_rng(rng.bits()).beta(self.alpha, self.alpha)

    def forward(self, *inputs: Any) -> Any:
        batch = inputs if len(inputs) > 1 else inputs[0]
        labels = find_labels(batch, self.labels_getter)
        leaves = [leaf for leaf in leaves_of(batch) if leaf is not labels]
        if any(isinstance(leaf, PIL.Image.Image) or kind_of(leaf) in TARGETS for leaf in leaves):
            raise ValueError(
                f"{type(self).__name__} mixes tensors and labels: no PIL images, masks or boxes."
            )
        chances = self._as_chances(labels)
        images = [leaf for leaf, role in zip(leaves, roles_of(leaves), strict=True) if role == "Image"]
        shapes = [tuple(x.shape) for x in images]
        if not images or not all(_is_batch(x, len(labels)) for x in images):
            raise ValueError(
                f"{type(self).__name__} needs a tensor of shape ({len(labels)}, C, H, W) to go with the "
                f"labels, but found {shapes or 'none'}. Apply it after collation."
            )
        mix = self.make_params(images)

        def mixed(leaf: Any) -> Any:
            if leaf is labels:
                return _blend(chances, mix.share)
            return self.transform(leaf, mix) if any(leaf is image for image in images) else leaf

        return map_leaves(mixed, batch)

    def _as_chances(self, labels: Any) -> torch.Tensor:
        if not isinstance(labels, torch.Tensor) or labels.ndim not in (1, 2):
            raise ValueError(
                f"{type(self).__name__} needs a tensor of labels, (N,) or (N, classes), not {labels!r}. "
                "Apply it to a batch (images, labels), or pass a labels_getter."
            )
        if labels.ndim == 2:
            if self.num_classes not in (None, labels.shape[1]):
                raise ValueError(
                    f"num_classes={self.num_classes}, but the labels have {labels.shape[1]} columns."
                )
            return labels if labels.is_floating_point() else labels.float()
        if self.num_classes is None:
            raise ValueError(f"{type(self).__name__} needs num_classes to mix labels that are class numbers.")
        if labels.is_floating_point():
            raise ValueError(f"Class numbers are integers, but the labels are {labels.dtype}.")
        return torch.nn.functional.one_hot(labels.long(), self.num_classes).float()


def _is_batch(images: Any, count: int) -> bool:
    dimensions = 5 if kind_of(images) == "Video" else 4
    return isinstance(images, torch.Tensor) and images.ndim == dimensions and len(images) == count


def _blend(batch: torch.Tensor, share: float) -> torch.Tensor:
    return batch.roll(1, 0).mul_(1 - share).add_(batch, alpha=share)


class MixUp(Mixing):
    """Blend the images of a batch in pairs, and their labels alike. The share follows Beta(alpha, alpha)."""

    def draw(self, rng: Rng, size: Size) -> Mix:
        return Mix(self._share(rng))

    def transform(self, inpt: Any, params: Mix) -> Any:
        return rewrap(rounded_to(_blend(as_float(plain(inpt)), params.share), inpt.dtype), inpt)


class CutMix(Mixing):
    """Paste a window of each image into the next, and mix their labels by its area."""

    def draw(self, rng: Rng, size: Size) -> Mix:
        reach = math.sqrt(1 - self._share(rng)) / 2

        def span(side: int) -> tuple[int, int]:
            middle, half = rng.below(side), int(reach * side)
            start = max(middle - half, 0)
            return start, min(middle + half, side) - start

        (top, height), (left, width) = map(span, size)
        return Mix(1 - height * width / (size[0] * size[1]), Window(top, left, height, width))

    def transform(self, inpt: Any, params: Any) -> Any:
        top, left, height, width = params.window
        window = ..., slice(top, top + height), slice(left, left + width)
        mixed = plain(inpt).clone()
        mixed[window] = plain(inpt)[window].roll(1, 0)
        return rewrap(mixed, inpt)
