"""The pipeline: a chain of steps that is fused when it is given one image."""

import os
from typing import Any

import PIL.Image

from stoker.io.images import Decoded, Encoded
from stoker.transforms.base import is_stock
from stoker.transforms.containers import Chain, Container, Identity, Lambda
from stoker.transforms.plan.plan import kept_plan


class Compose(Chain):
    """Run the steps, which may be any callables, one after another.

    If the first is one of Stoker's image transforms, the input may also be a file's path or its bytes.
    """

    def forward(self, *inputs: Any) -> Any:
        image = inputs[0] if len(inputs) == 1 else None
        if isinstance(image, str | bytes | os.PathLike) and _starts_with_an_image_step(self):
            image = Encoded(os.fspath(image))
        if not isinstance(image, PIL.Image.Image | Encoded | Decoded):
            return super().forward(*inputs)
        # A subclass has none: a plan would call it as the user's code, which leads back here.
        if plan := kept_plan(self):
            return plan.apply(image)
        return super().forward(image if isinstance(image, PIL.Image.Image) else image.decode())


def _starts_with_an_image_step(container: Container) -> bool:
    """Otherwise a string is the user's own data, such as a sentence or a path that they open themselves."""
    first = next(iter(container.transforms), None)
    if not is_stock(first) or isinstance(first, Lambda | Identity):
        return False
    return not isinstance(first, Container) or _starts_with_an_image_step(first)
