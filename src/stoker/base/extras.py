"""Optional dependencies."""

import importlib
from typing import Any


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
