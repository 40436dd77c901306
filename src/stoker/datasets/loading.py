"""Datasets with one file for each sample, which Stoker or a `loader` of the user's opens."""

import os
import re
import tempfile
from collections.abc import Callable
from typing import Any

from stoker.base.concurrency import side_by_side
from stoker.base.context import current
from stoker.base.fusion import Indices
from stoker.datasets.base import ImageDataset
from stoker.io import read
from stoker.io.images import Encoded
from stoker.storage.remote.client import Client
from stoker.storage.remote.urls import is_local, name_of, shown

Loader = Callable[[str], Any]

# In the name of a file on Windows.
_FORBIDDEN = r'[<>:"\\|?*]'


class LoadingDataset(ImageDataset):
    _loader: Any = None
    _loader_key = b""
    #: None if all files are local.
    _client: Client | None = None

    @property
    def loader(self) -> Any:
        """Turns a path into a sample."""
        return self._loader

    @loader.setter
    def loader(self, loader: Loader | None) -> None:
        self._loader = loader
        self._loader_key = os.urandom(8)  # What an earlier loader left in the cache no longer counts.

    @property
    def _reads_remotely(self) -> bool:
        return self._client is not None and not self._has_own_loader()

    def _has_own_loader(self) -> bool:
        return self.loader is not None

    def _load(self, loader: Loader, path: str) -> Any:
        if self._cache is None:
            return self._open(loader, path)
        return self._cache.value(self._loader_key + os.fsencode(path), lambda: self._open(loader, path))

    def _open(self, loader: Loader, path: str) -> Any:
        client = self._client
        if client is None or is_local(url := os.fsdecode(path)) or not (client.cache or loader is read):
            return loader(path)
        with tempfile.TemporaryDirectory() as folder:
            copy = os.path.join(folder, re.sub(_FORBIDDEN, "_", name_of(url).rpartition("/")[2][-60:]))
            with open(copy, "wb") as file:
                file.write(self._download(url))
            try:
                return loader(copy)
            except Exception as error:
                error.args = tuple(a.replace(copy, shown(url)) if type(a) is str else a for a in error.args)
                raise

    def _download(self, url: str) -> bytes:
        assert self._client is not None
        with current.context.timer.stage("read"):
            return self._client.read(url)

    def _fetched(self, image: Any) -> Any:
        if isinstance(image, Encoded) and isinstance(url := image.source, str) and not is_local(url):
            return image._replace(source=self._download(url), name=shown(url))
        return image

    def _cached(self, image: Any) -> Any:
        if self._client is None:
            return self._cache.image(image) if self._cache else image
        return self._cache.image(image, self._fetched) if self._cache else self._fetched(image)

    def _inputs(self, indices: Indices) -> list[Any]:
        if self._client is None:
            return super()._inputs(indices)
        return side_by_side(self._input, indices.tolist())
