"""Progress bars, which all look alike."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

_LOG_SECONDS = 10.0


def progress_bar(label: str, total: int | None, unit: str, items: Iterable[Any] | None = None) -> "tqdm[Any]":
    """A bar on standard error. It counts `items` as they are taken from it, or calls of its `update`."""
    interval = 0.1 if sys.stderr.isatty() else _LOG_SECONDS
    options: dict[str, Any] = {"unit": f" {unit}", "unit_scale": unit == "bytes", "mininterval": interval}
    return tqdm(items, label, total, **options)
