"""The libraries through which the core decodes PNG and WebP. Pillow and imagecodecs bring them."""

import ctypes
import functools
import importlib
from collections.abc import Callable

from stoker import _native

#: For each format: its library, an extension module that is linked to it, and how the core takes it.
_LIBRARIES = {
    "PNG": ("libdeflate", "imagecodecs._deflate", _native.bind_libdeflate),
    "WebP": ("libwebp", "PIL._webp", _native.bind_libwebp),
}


@functools.cache
def decoders() -> dict[str, str | None]:
    """Bind the libraries, and say what decodes each format. None stands for Pillow."""
    found: dict[str, str | None] = {"JPEG": f"Stoker's own decoder ({_native.available_kernels()[0]})"}
    for format, (library, module, bind) in _LIBRARIES.items():
        found[format] = library if bind(_functions_of(module)) else None
    return found


def _functions_of(module: str) -> Callable[[str], int]:
    """Gives the address of a function that the module is linked to, or 0."""
    try:
        handle = ctypes.CDLL(importlib.import_module(module).__file__)
    except ImportError:  # Both packages can be built without the format.
        return lambda name: 0
    return lambda name: ctypes.cast(getattr(handle, name, None), ctypes.c_void_p).value or 0
