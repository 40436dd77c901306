"""Stand-ins for the choice of a window in torchvision's `RandomResizedCrop`.

They draw the same numbers from torch, with half the tensor operations.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from PIL import Image

from stoker.base.windows import window_of_any_shape
from stoker.core.stand_in import OwnGenerator

_EXAMPLES = [((0.08, 1.0), (3 / 4, 4 / 3)), ((0.9, 1.7), (0.3, 1))]


class _TorchDraws:
    def __init__(self, logarithms: list[float]) -> None:
        self._logarithms, self._tensor = logarithms, torch.empty(1)
        self._value: Callable[[], float] = self._tensor.numpy().item

    def uniform(self, low: float, high: float) -> float:
        self._tensor.uniform_(low, high)
        return self._value()

    def log_uniform(self, low: float, high: float) -> float:
        self._tensor.uniform_(*self._logarithms).exp_()
        return self._value()

    def below(self, limit: int) -> int:
        self._tensor.random_(0, limit)
        return int(self._value())


@functools.lru_cache
def _logarithms(ratio: tuple[float, float]) -> list[float]:
    return torch.tensor(ratio).log().tolist()


def _is_usual(image: Any, scale: Any, ratio: Any) -> bool:
    """Other settings raise, or give an empty window, or are drawn at another precision."""
    if not isinstance(image, Image.Image) or torch.get_default_dtype() is not torch.float32:
        return False
    if not ({type(scale), type(ratio)} <= {tuple, list} and {*map(type, (*scale, *ratio))} <= {int, float}):
        return False
    is_ordered = len(scale) == len(ratio) == 2 and 0 < scale[0] <= scale[1] and 0 < ratio[0] <= 1 <= ratio[1]
    return is_ordered and 0 < min(image.size) <= max(image.size) < 2**24


def get_params(img: Any, scale: Any, ratio: Any) -> Any:
    if not _is_usual(img, scale, ratio):
        return NotImplemented
    return tuple(window_of_any_shape(_TorchDraws(_logarithms(tuple(ratio))), img.size[::-1], scale, ratio))


def make_params(self: Any, flat_inputs: list[Any]) -> Any:
    if len(flat_inputs) != 1 or not _is_usual(flat_inputs[0], self.scale, self.ratio):
        return NotImplemented
    draws = _TorchDraws(self._log_ratio.tolist())
    return window_of_any_shape(draws, flat_inputs[0].size[::-1], self.scale, self.ratio)._asdict()


def classic_trial(get_params: Callable[..., Any]) -> Iterator[Any]:
    image = Image.new("1", (501, 357))
    with OwnGenerator() as mode:
        found = [get_params(image, *settings) for settings in _EXAMPLES * 4]
    return iter([*found, mode.generator.get_state()])


def v2_trial(make_params: Callable[..., Any]) -> Iterator[Any]:
    crop = sys.modules["torchvision.transforms.v2"].RandomResizedCrop
    return classic_trial(lambda image, scale, ratio: make_params(crop(9, scale, ratio), [image]))
