"""Datasets with one file for each sample, which Stoker or a `loader` of the user's opens."""

import os
from collections.abc import Callable
from typing import Any

from stoker.datasets.base import ImageDataset

Loader = Callable[[str], Any]


class LoadingDataset(ImageDataset):
    _loader: Any = None
    _loader_key = b""

    @property
    def loader(self) -> Any:
        """Turns a path into a sample."""
        return self._loader

    @loader.setter
    def loader(self, loader: Loader | None) -> None:
        self._loader = loader
        self._loader_key = os.urandom(8)  # What an earlier loader left in the cache no longer counts.

    def _load(self, loader: Loader, path: str) -> Any:
        if self._cache is None:
            return loader(path)
        return self._cache.value(self._loader_key + os.fsencode(path), lambda: loader(path))
