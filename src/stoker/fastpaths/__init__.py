"""Faster ways to the samples of datasets whose behaviour is known exactly, and deferral for all others."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import torch.utils.data

from stoker.base.fusion import Fusion
from stoker.collate.default import default_collate
from stoker.core.marks import MARKS, SharedMarks
from stoker.deferred.scope import Deferral
from stoker.fastpaths.hugging_face import register_hugging_face
from stoker.fastpaths.layouts import fusion_of
from stoker.fastpaths.nesting import register_containers
from stoker.fastpaths.recognise import path_of, recognise
from stoker.fastpaths.torchvision_datasets import register_torchvision

__all__ = ["find_fusion", "path_of"]

register_containers("stoker.containers")
register_containers("torch.utils.data.dataset")
register_torchvision()
register_hugging_face()


def _find_fusion(marks: SharedMarks, dataset: Any, collate_fn: Any = default_collate) -> Fusion:
    """How a dataset, as it is set up right now, is read fastest."""
    deferral = Deferral()
    fusion = replace(_fusion_of(dataset, collate_fn), scope=lambda: deferral, make_scope=Deferral)
    # Deferral asks nothing of the dataset, so only a way around its `__getitem__` can go out of date.
    return fusion if fusion.batch or fusion.sample else replace(fusion, is_current=lambda: True)


# A worker that is spawned gets this function in a pickle, which brings it the marks of its parent.
find_fusion = functools.partial(_find_fusion, MARKS)


def _fusion_of(dataset: Any, collate_fn: Any) -> Fusion:
    if isinstance(dataset, torch.utils.data.IterableDataset):
        own: Fusion = getattr(dataset, "stream_fusion", None) or Fusion()
        return Fusion(fused=own.fused, reasons=(*own.reasons, "A stream yields one sample at a time."))
    layout, setup = recognise(dataset)
    fusion = replace(fusion_of(layout, collate_fn), is_current=setup.is_current)
    if (fast := fusion.sample) is None:
        return fusion

    def sample(index: Any) -> Any:
        return fast(index) if isinstance(index, int | np.integer) else dataset[index]

    return replace(fusion, sample=sample)
