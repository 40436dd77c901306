"""Optional dependencies."""

import importlib
import re
from typing import Any

#: The oldest release of each framework that `stoker.interop` has been tested with.
OLDEST = {"accelerate": "1.10", "timm": "1.0.15", "transformers": "4.57"}


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs the package {error.name!r}, which comes with Stoker's {extra!r} extra: "
            f'install stoker[{extra}], in a checkout with pip install ".[{extra}]".',
            name=error.name,
        ) from error


def require_framework(name: str) -> Any:
    """Import a framework, or say that it is missing or too old."""
    module = require(name, name)
    version = module.__version__
    if _numbers(version) < _numbers(OLDEST[name]):
        raise ImportError(
            f"Stoker needs {name} {OLDEST[name]} or newer, and this is {version}. "
            f'Upgrade it: pip install "{name}>={OLDEST[name]}".',
            name=name,
        )
    return module


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
