"""Deferral lasts as long as a task. Before and after, the libraries and all images are as usual."""

import functools
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from PIL import Image, ImageFile

from stoker import system
from stoker.base.context import current
from stoker.base.recent import Recent
from stoker.core.lost_values import warn_of_clipping
from stoker.deferred import pillow, torchvision, transformers
from stoker.deferred.images import MEMORY, RenderOnTouch, deferred_pixels, load
from stoker.deferred.masks import mask_of
from stoker.deferred.patches import Patch, Patches
from stoker.deferred.pixels import Reuse

#: On images of fewer pixels, the stand-ins cost more than they save.
LEAST_PIXELS = 96 * 96
#: After `_PATIENCE` tasks in which deferral gained nothing, only one task in `_PERIOD` tries it.
_PATIENCE, _PERIOD = 4, 32
#: The files that deferred crops hold on to would take about this much at most, if all were decoded.
_MOST_BYTES = 64 << 20


class Deferral:
    """The scope of one worker's tasks. It watches for a large image, and only then starts to defer."""

    def __init__(self) -> None:
        self.reuse = Reuse()
        #: The steps that `compose` has merged.
        self.conversions: Recent[Any, Any] = Recent(16)
        #: The deferred images that the running task has made.
        self.images: list[weakref.ref[Image.Image]] = []
        #: The tasks since the last one in which the core did work for a stand-in.
        self.idle_tasks = 0
        self._opened_bytes, self._holder = 0, object()
        self._watches = self._started = self._saw_small_image = False
        self._context = current.context
        self._outer: tuple[Deferral | None, Deferral | None] = None, None

    def __enter__(self) -> None:
        self._context = current.context
        self._outer = _running.deferral, self._context.deferral
        _running.deferral = self
        self._watches = self.idle_tasks < _PATIENCE or not self.idle_tasks % _PERIOD
        self.idle_tasks += 1
        if self._watches:
            _WATCH.hold(self._holder)

    def notice(self, width: int, height: int) -> None:
        # A loader that the task reads from has a context of its own, which outlives this task.
        if not self._watches or current.context is not self._context or not self._context.fuse:
            return
        if width * height < LEAST_PIXELS:
            self._saw_small_image = True
        else:
            self._started, self._watches = True, False
            _WATCH.release(self._holder)
            _ON_TOUCH.hold(self._holder)
            _STAND_INS.hold(self._holder)
            self._context.deferral = self

    def make_room(self, decoded_bytes: int) -> None:
        """Before a file is opened. A deferred crop holds its whole file, where Pillow's holds only itself."""
        self._opened_bytes += decoded_bytes
        if self._opened_bytes > _MOST_BYTES:
            alive = [image for reference in self.images if (image := reference()) is not None]
            self._opened_bytes, self.images = decoded_bytes, list(map(weakref.ref, alive))
            for image in alive:
                pixels = mask.indices if (mask := mask_of(image)) else deferred_pixels(image)
                if pixels is not None and pixels.area < pixels.root().area:
                    load(image)

    def __exit__(self, *_: object) -> None:
        try:
            # What the task has kept or returned is rendered here, by the worker.
            while self.images:
                if (image := self.images[-1]()) is not None:
                    load(image)
                self.images.pop()
            if self._started:
                # It stays after a Ctrl-C in that loop, for the images that are left.
                _ON_TOUCH.release(self._holder)
        finally:
            _running.deferral, self._context.deferral = self._outer
            if self._started:
                _STAND_INS.release(self._holder)
                self._opened_bytes = 0
            elif self._saw_small_image:
                self._context.timer.used().small_images = True
            if self._watches or self._started:
                _WATCH.release(self._holder)
            self._started = self._saw_small_image = False


class _Running(threading.local):
    deferral: Deferral | None = None


_running = _Running()


def is_in_task() -> bool:
    return _running.deferral is not None


def notice_image(width: int, height: int) -> None:
    """Tell the running task, if there is one, that it works on an image of this size."""
    if (deferral := _running.deferral) is not None:
        deferral.notice(width, height)


@functools.cache
def _watching_files(initialise: Any) -> Any:
    @functools.wraps(initialise)
    def wrapper(image: Image.Image, *args: Any, **kwargs: Any) -> None:
        initialise(image, *args, **kwargs)
        notice_image(*image.size)

    return wrapper


@functools.cache
def _watching_results(wrap_pixels: Any) -> Any:
    @functools.wraps(wrap_pixels)
    def wrapper(image: Image.Image, pixels: Any) -> Any:
        notice_image(*pixels.size)
        return wrap_pixels(image, pixels)

    return wrapper


def _convert_file(image: ImageFile.ImageFile, *args: Any, **kwargs: Any) -> Image.Image:
    """Until deferral starts. From then on, the stand-in for `convert` warns."""
    if is_in_task():
        warn_of_clipping(image, args[0] if args else kwargs.get("mode"))
    return Image.Image.convert(image, *args, **kwargs)


def _watches() -> Iterator[Patch]:
    yield Patch(ImageFile.ImageFile, "__init__", _watching_files(ImageFile.ImageFile.__init__))
    yield Patch(ImageFile.ImageFile, "convert", _convert_file)
    yield Patch(Image.Image, "_new", _watching_results(Image.Image._new))


def _stand_ins() -> Iterator[Patch]:
    yield from pillow.patches()
    if "torchvision.transforms.functional" in sys.modules:
        yield from torchvision.patches()
        yield from transformers.patches()


_WATCH, _STAND_INS = Patches(_watches), Patches(_stand_ins)
_ON_TOUCH = Patches(lambda: [Patch(Image.Image, MEMORY, RenderOnTouch())])


def _leave_tasks() -> None:
    """No task ends in a forked process. `_ON_TOUCH` stays, for the deferred images that it has inherited."""
    _running.deferral = current.context.deferral = None
    _WATCH.release_all()
    _STAND_INS.release_all()


system.at_fork(after_in_child=_leave_tasks)
