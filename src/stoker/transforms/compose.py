"""The pipeline: a chain of steps that is fused when it is given one image."""

import os
from typing import Any

import PIL.Image
import torch

from stoker import tv_tensors
from stoker.base.context import current
from stoker.core.stand_in import is_traced
from stoker.io.images import Decoded, Encoded
from stoker.transforms.base import HOME
from stoker.transforms.containers import Chain, Container, Identity, Lambda
from stoker.transforms.conversion import PILToTensor, ToImage
from stoker.transforms.plan.plan import kept_plan
from stoker.transforms.plan.sources import decode
from stoker.tv_tensors.kinds import kind_of, plain


class Compose(Chain):
    """Run the steps, which may be any callables, one after another.

    If the first is one of Stoker's image transforms, the image may also be a file's path or its bytes.
    """

    def forward(self, *inputs: Any) -> Any:
        first = inputs[0]
        if len(inputs) > 1:
            return super().forward(decode(self._opened(first)), *inputs[1:])
        if type(first) in (tuple, list) and first and (image := self._opened(first[0])) is not first[0]:
            return super().forward(type(first)([image.decode(), *first[1:]]))
        if isinstance(first, torch.Tensor):
            return self._on_tensor(first)
        image = self._opened(first)
        # A subclass has no plan: a plan would call it as the user's code, which leads back here.
        if isinstance(image, PIL.Image.Image | Encoded | Decoded) and (plan := kept_plan(self)):
            return plan.apply(image)
        return super().forward(decode(image))

    def _on_tensor(self, tensor: torch.Tensor) -> Any:
        if not is_traced() and current.context.fuse and _is_rgb_bytes(tensor):
            to_tensor = PILToTensor if type(tensor) is torch.Tensor else ToImage
            # Planning takes longer than one call, and some code makes a new Compose for each sample.
            if not hasattr(self, "_plan"):
                self._plan = None
            elif (plan := kept_plan(self)) and (plan := plan.for_tensors(to_tensor)):
                return plan.apply(Decoded(plain(tensor).numpy().transpose(1, 2, 0)))
        return super().forward(tensor)

    def _opened(self, image: Any) -> Any:
        is_file = isinstance(image, str | bytes | os.PathLike) and _starts_with_an_image_step(self)
        return Encoded(os.fspath(image)) if is_file else image


def _is_rgb_bytes(tensor: torch.Tensor) -> bool:
    if type(tensor) is not torch.Tensor and (
        kind_of(tensor) != "Image" or type(tensor) is not tv_tensors.Image
    ):
        return False
    is_plain = tensor.dtype is torch.uint8 and tensor.is_cpu and tensor.layout is torch.strided
    return is_plain and tensor.ndim == 3 and len(tensor) == 3 and tensor.numel() > 0


def _starts_with_an_image_step(container: Container) -> bool:
    """Otherwise a string is the user's own data, such as a sentence or a path that they open themselves."""
    first = next(iter(container.transforms), None)
    if not type(first).__module__.startswith(HOME) or isinstance(first, Lambda | Identity):
        return False
    return not isinstance(first, Container) or _starts_with_an_image_step(first)
