"""Stoker's loader under other libraries' trainers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stoker.interop import accelerate, timm, transformers

__all__ = ["accelerate", "timm", "transformers"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
