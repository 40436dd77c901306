"""Datasets that add transforms or a cache to any map-style dataset."""

import operator
import os
import pickle
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset

from stoker.base.context import current
from stoker.base.draws import watch_draws
from stoker.base.fusion import Fusion
from stoker.base.generators import GLOBAL_GENERATORS
from stoker.containers import length
from stoker.datasets.base import TransformingDataset
from stoker.datasets.cache import Budget, dump, make_cache
from stoker.fastpaths.layouts import Columns, Layout, Pictures, Step, Steps, fusion_of, is_ours, unfused
from stoker.fastpaths.recognise import Kind, layout_of, path_of, register
from stoker.io.images import Rows
from stoker.transforms import Compose

# Several, since some datasets augment only some of their samples.
_WATCHED_READS = 16


class TransformedDataset(TransformingDataset):
    """`dataset` with transforms of its own, which run after any that `dataset` has.

    In a sample that is a tuple or a list, `transform` acts on the first field and `target_transform` on
    the second. Any other sample goes to `transform` whole.
    """

    _chain: Any = None

    def __init__(
        self,
        dataset: Dataset[Any],
        transform: Step | None = None,
        target_transform: Step | None = None,
        *,
        transforms: Step | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms=transforms)
        if isinstance(dataset, IterableDataset):
            raise TypeError(
                f"{type(self).__name__} reads by index, and {type(dataset).__name__} is a stream."
            )
        self.dataset = dataset

    def __len__(self) -> int:
        return length(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        steps = self._steps()
        if isinstance(index, int | np.integer) and self._reads_pictures(steps):
            inner = self._inner_layout()
            if isinstance(inner, Pictures) and not inner.steps.any():
                return steps.run(inner.image(int(index)), inner.target(int(index)))
        return steps.run_on(self._read(index))

    def _reads_pictures(self, steps: Steps) -> bool:
        """Whether it pays to get at the images before they are decoded."""
        return is_ours(steps.transform)

    def _read(self, index: Any) -> Any:
        return self.dataset[index]

    def _inner_layout(self) -> Layout:
        return layout_of(self.dataset)

    def _layout(self) -> Layout:
        steps, inner = self._steps(), self._inner_layout()
        if not steps.any():
            return inner
        if isinstance(inner, Columns):
            return inner.transformed(steps)
        if isinstance(inner, Pictures):
            first, *others = inner.steps
            if not inner.steps.any():
                return replace(inner, steps=steps)
            if first is not None and others == [None, None] and steps.transforms is None:
                return replace(inner, steps=steps._replace(transform=self._after(first)))
        fusion = fusion_of(inner)
        read = fusion.sample
        reason = f"The transforms of this {type(self).__name__} run one sample at a time."
        if read is None:
            return Fusion(reasons=(*fusion.reasons, reason))
        return Fusion(None, lambda index: steps.run_on(read(index)), fusion.fused, (*fusion.reasons, reason))

    def _after(self, first: Step) -> Any:
        """`first`, then `transform`: the same object each time, so that its plan is kept."""
        if self.transform is None:
            return first
        chain = self._chain
        if chain is None or chain.transforms[0] is not first or chain.transforms[1] is not self.transform:
            chain = self._chain = Compose([first, self.transform])
        return chain


class CachedDataset(TransformedDataset):
    """Keeps the samples of `dataset` in up to `cache` bytes of memory, which all workers share.

    `dataset` is read once for each cached sample, so it should not be random. Give random transforms to
    this class instead, which runs them on every read.
    """

    _watched_reads = 0

    def __init__(
        self,
        dataset: Dataset[Any],
        cache: Budget,
        transform: Step | None = None,
        target_transform: Step | None = None,
        *,
        transforms: Step | None = None,
    ) -> None:
        super().__init__(dataset, transform, target_transform, transforms=transforms)
        self._cache = make_cache(cache)

    @property
    def dataset(self) -> Dataset[Any]:
        return self._dataset

    @dataset.setter
    def dataset(self, dataset: Dataset[Any]) -> None:
        self._dataset = dataset
        self._dataset_key = os.urandom(8)  # What an earlier dataset left in the cache no longer counts.
        self._watched_reads = 0

    def _reads_pictures(self, steps: Steps) -> bool:
        return True

    def _read(self, index: Any) -> Any:
        if self._cache is None:
            return self.dataset[index]
        name = operator.index(index) if hasattr(index, "__index__") else index
        key = self._dataset_key + pickle.dumps((name, path_of(self.dataset, index)))
        return self._cache.value(key, lambda: self._read_afresh(index))

    def _read_afresh(self, index: Any) -> Any:
        if self._watched_reads >= _WATCHED_READS:
            return self.dataset[index]
        self._watched_reads += 1
        sample, drawn = watch_draws(lambda: self.dataset[index], self.dataset)
        # Among threads, a draw from a global generator may be another's. Reading again tells.
        in_doubt = set(drawn) <= set(GLOBAL_GENERATORS) and current.context.generator is not None
        if drawn and not (in_doubt and dump(sample) == dump(self.dataset[index])):
            self._watched_reads = _WATCHED_READS
            warnings.warn(
                f"{type(self.dataset).__name__} draws random numbers from {drawn[0]}, and the cache will "
                "repeat the same draws in every epoch. Move random transforms to "
                "CachedDataset(..., transform=...).",
                stacklevel=1,
            )
        return sample

    def _inner_layout(self) -> Layout:
        inner, cache = layout_of(self.dataset), self._cache
        if cache is None:
            return inner
        if not isinstance(inner, Pictures) or inner.steps.any():
            return unfused("A CachedDataset keeps and returns its samples one at a time.")

        def images(indices: Any) -> Any:
            found = inner.images(indices)
            return found if isinstance(found, Rows) else [cache.image(image) for image in found]

        return replace(inner, image=lambda index: cache.image(inner.image(index)), images=images)


register(
    f"{__name__}.TransformedDataset", Kind(lambda d: d._layout(), lambda d, index: path_of(d.dataset, index))
)
