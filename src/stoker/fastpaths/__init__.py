"""Faster ways to the samples of datasets whose behaviour is known exactly."""

from typing import Any

import numpy as np
import torch.utils.data

from stoker.base.fusion import Fusion
from stoker.fastpaths.layouts import fusion_of
from stoker.fastpaths.nesting import register_containers
from stoker.fastpaths.recognise import layout_of, path_of
from stoker.fastpaths.torchvision_datasets import register_torchvision

__all__ = ["find_fusion", "path_of"]

register_containers("stoker.containers")
register_containers("torch.utils.data.dataset")
register_torchvision()


def find_fusion(dataset: Any) -> Fusion:
    """How a dataset, as it is set up right now, is read fastest."""
    if isinstance(dataset, torch.utils.data.IterableDataset):
        own: Fusion = getattr(dataset, "stream_fusion", None) or Fusion()
        return Fusion(fused=own.fused, reasons=(*own.reasons, "A stream yields one sample at a time."))
    fusion = fusion_of(layout_of(dataset))
    if (fast := fusion.sample) is None:
        return fusion

    def sample(index: Any) -> Any:
        return fast(index) if isinstance(index, int | np.integer) else dataset[index]

    return Fusion(fusion.batch, sample, fusion.fused, fusion.reasons)
