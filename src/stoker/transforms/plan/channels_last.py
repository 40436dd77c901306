"""The step that asks for channels-last batches."""

from typing import Any

import torch

from stoker.transforms.base import Photometric
from stoker.tv_tensors.kinds import plain, rewrap


class ToChannelsLast(Photometric):
    """As the last step, make batches of (C, H, W) images come out in `torch.channels_last` layout."""

    def transform(self, inpt: Any, params: Any) -> Any:
        if not isinstance(inpt, torch.Tensor) or inpt.ndim != 3:
            found = tuple(inpt.shape) if isinstance(inpt, torch.Tensor) else type(inpt).__name__
            raise TypeError(f"ToChannelsLast takes (C, H, W) tensors, not {found}: put it after ToTensor.")
        return marked(rewrap(plain(inpt).permute(1, 2, 0).contiguous().permute(2, 0, 1), inpt))


def marked(sample: torch.Tensor) -> torch.Tensor:
    """Strides cannot tell collation the layout, because torch stacks permuted samples contiguously."""
    vars(sample)["stacks_channels_last"] = True
    return sample


def is_marked(sample: torch.Tensor) -> bool:
    return "stacks_channels_last" in vars(sample)
