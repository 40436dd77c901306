"""The pipeline: a chain of steps that is fused when it is given one image."""

import os
from typing import Any

import PIL.Image

from stoker.io.images import Decoded, Encoded
from stoker.transforms.base import HOME
from stoker.transforms.containers import Chain, Container, Identity, Lambda
from stoker.transforms.plan.plan import kept_plan
from stoker.transforms.plan.sources import decode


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
        image = self._opened(first)
        # A subclass has no plan: a plan would call it as the user's code, which leads back here.
        if isinstance(image, PIL.Image.Image | Encoded | Decoded) and (plan := kept_plan(self)):
            return plan.apply(image)
        return super().forward(decode(image))

    def _opened(self, image: Any) -> Any:
        is_file = isinstance(image, str | bytes | os.PathLike) and _starts_with_an_image_step(self)
        return Encoded(os.fspath(image)) if is_file else image


def _starts_with_an_image_step(container: Container) -> bool:
    """Otherwise a string is the user's own data, such as a sentence or a path that they open themselves."""
    first = next(iter(container.transforms), None)
    if not type(first).__module__.startswith(HOME) or isinstance(first, Lambda | Identity):
        return False
    return not isinstance(first, Container) or _starts_with_an_image_step(first)
