"""What `load` returns for a deferred image. Most callers drop it, so it renders the image only when used."""

from typing import Any

from PIL import Image
from PIL._util import DeferredError

from stoker.core.sources import to_pillow
from stoker.deferred.images import MEMORY, deferred_pixels, postponed


class _Access:
    """Its slots hold the methods of Pillow's own object, so a loop over pixels runs no Python of ours."""

    __slots__ = ("__getitem__", "__setitem__", "_image", "_make", "_pixels", "_real")

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)


class LazyAccess(_Access):
    __slots__ = ()

    def __init__(self, image: Image.Image) -> None:
        self._image, self._pixels = image, deferred_pixels(image)
        self._make: Any = postponed(image)

    def _bind(self) -> Any:
        image = self._image
        if isinstance(vars(image).get(MEMORY), DeferredError):  # It has been closed.
            image = to_pillow(self._pixels.array()) if self._pixels else self._make()
        real = image.im.pixel_access(image.readonly)
        access: Any = self
        access.__class__ = _Access
        access._real, access.__getitem__, access.__setitem__ = real, real.__getitem__, real.__setitem__
        del access._image, access._make, access._pixels
        return real

    def __getitem__(self, position: Any) -> Any:
        return self._bind()[position]

    def __setitem__(self, position: Any, value: Any) -> None:
        self._bind()[position] = value

    def __getattr__(self, name: str) -> Any:
        return getattr(self._bind(), name)
