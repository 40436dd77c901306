"""Noticing that Accelerate is about to replace a loader."""

import sys
import warnings

_REPLACED = (
    "accelerator.prepare replaces Stoker's loader with torch's, so seed=, on_error=, resuming and Stoker's "
    "workers are lost. Use loader = stoker.interop.accelerate.prepare(accelerator, loader) instead."
)


class WarnsOfPrepare:
    """Stands as `_is_accelerate_prepared`, which Accelerate reads just before it rebuilds a loader."""

    def __get__(self, loader: object, _: type | None = None) -> bool:
        frame, level = sys._getframe(1), 2
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("accelerate."):
            frame, level = frame.f_back, level + 1
        if level > 2:  # A debugger reads it too.
            warnings.warn(_REPLACED, stacklevel=level)
        return False
