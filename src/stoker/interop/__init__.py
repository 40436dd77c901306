"""The only code that touches the private names or the types of other libraries."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stoker.interop import accelerate

__all__ = ["accelerate"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # Loaded on first use: it imports the loader, which imports this package.
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
