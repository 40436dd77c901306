"""Deferral lasts as long as a task. Before and after, the libraries and all images are as usual."""

import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from PIL import Image

from stoker.base.context import current
from stoker.deferred import pillow, torchvision, transformers
from stoker.deferred.images import MEMORY, RenderOnTouch, load
from stoker.deferred.patches import Patch, Patches
from stoker.deferred.pixels import Reuse

#: After this many tasks without an image, only one task in this many watches for one.
_PATIENCE = 16


class Deferral:
    """The scope of one worker's tasks. Until a task makes an image, it costs next to nothing."""

    def __init__(self) -> None:
        self.reuse = Reuse()
        #: The deferred images that the running task has made.
        self.images: list[weakref.ref[Image.Image]] = []
        self._held: list[Patches] = []
        self._outer: Deferral | None = None
        self._tasks_without_images = 0

    def __enter__(self) -> None:
        context = current.context
        self._outer, context.deferral = context.deferral, self if context.fuse else None
        self._tasks_without_images += 1
        if self._tasks_without_images < _PATIENCE or not self._tasks_without_images % _PATIENCE:
            self._hold(_WATCH)

    def start(self) -> None:
        """Put the stand-ins in place, now that the task is known to work on images."""
        if _STAND_INS not in self._held:
            self._tasks_without_images = 0
            self._hold(_STAND_INS)

    def _hold(self, patches: Patches) -> None:
        patches.hold()
        self._held.append(patches)

    def __exit__(self, *_: object) -> None:
        try:
            # What the task has kept or returned is rendered here, by the worker.
            while self.images:
                if (image := self.images.pop()()) is not None:
                    load(image)
        finally:
            current.context.deferral = self._outer
            while self._held:
                self._held.pop().release()


@functools.cache
def _watching(initialise: Any) -> Any:
    @functools.wraps(initialise)
    def wrapper(image: Image.Image) -> None:
        initialise(image)
        if (deferral := current.context.deferral) is not None:
            deferral.start()

    return wrapper


def _stand_ins() -> Iterator[Patch]:
    yield Patch(Image.Image, MEMORY, RenderOnTouch())
    yield from pillow.patches()
    if "torchvision.transforms.functional" in sys.modules:
        yield from torchvision.patches()
        yield from transformers.patches()


_WATCH = Patches(lambda: [Patch(Image.Image, "__init__", _watching(Image.Image.__init__))])
_STAND_INS = Patches(_stand_ins)
