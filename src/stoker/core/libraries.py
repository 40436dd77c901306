"""The libraries through which the core decodes PNG and WebP. Pillow and imagecodecs bring them."""

import ctypes
import warnings
from collections.abc import Callable
from importlib.machinery import PathFinder
from importlib.util import find_spec

from stoker import _native


def _functions_of(package: str, extension: str) -> Callable[[str], int]:
    """Gives the address of a function that an extension module is linked to, or 0. Nothing is imported."""
    home = find_spec(package)
    module = home and PathFinder.find_spec(extension, home.submodule_search_locations)
    if module is None:  # Both packages can be built without the format.
        return lambda name: 0
    try:
        library = ctypes.CDLL(module.origin)
    except OSError as error:
        warnings.warn(f"Stoker decodes more slowly until {package} is reinstalled: {error}", stacklevel=2)
        return lambda name: 0
    return lambda name: ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value or 0


#: What decodes each format.
DECODERS = {
    "JPEG": f"Stoker's own decoder ({_native.available_kernels()[0]})",
    "PNG": "libdeflate" if _native.bind_libdeflate(_functions_of("imagecodecs", "_deflate")) else "Pillow",
    "WebP": "libwebp" if _native.bind_libwebp(_functions_of("PIL", "_webp")) else "Pillow",
}
