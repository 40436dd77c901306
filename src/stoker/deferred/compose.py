"""Within torchvision's `Compose`, the steps from `ToTensor` to `Normalize` as one call of the core.

No other code sees the tensors between these steps, so they need not exist. torchvision's own loop still runs,
on a list in which one function takes the place of those steps.
"""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch

from stoker.base.context import current
from stoker.base.snapshot import Snapshot
from stoker.compat.torchvision_transforms import is_untouched
from stoker.core.render import after_steps, table_output
from stoker.core.stand_in import StandIn
from stoker.deferred.images import deferred_pixels
from stoker.deferred.patches import Call, Wrapping
from stoker.deferred.pillow import on_images
from stoker.deferred.steps import as_tensor

_TO_TENSOR = ("ToTensor", "PILToTensor", "ToImage")
_POINTWISE = ("ConvertImageDtype", "ToDtype", "Normalize", "ToPureTensor")
#: Merging takes a millisecond, and some code makes new steps for each sample.
_CALLS_BEFORE_MERGING = 4


class _Conversion:
    """Steps that make a tensor of an RGB image, and treat all its pixels alike."""

    def __init__(self, steps: list[Any]) -> None:
        self._steps, self._calls = steps, 0
        self._stand_in: StandIn | None = None

    def __call__(self, image: Any) -> Any:
        if (pixels := deferred_pixels(image)) is not None and pixels.shape[2] == 3:
            self._calls += 1
            if self._calls == _CALLS_BEFORE_MERGING:
                self._prepare()
            if self._stand_in and self._snapshot.is_current():
                return self._stand_in.call((image,), {})
        return self._one_by_one(image)

    def _one_by_one(self, image: Any) -> Any:
        for step in self._steps:
            image = step(image)
        return image

    def _prepare(self) -> None:
        if not all(map(is_untouched, self._steps)):
            return
        normalising = [step for step in self._steps if type(step).__name__ == "Normalize"]
        statistics = [torch.as_tensor(values) for step in normalising for values in (step.mean, step.std)]
        if any(values.shape not in ((1,), (3,)) or values.requires_grad for values in statistics):
            return
        if (table := after_steps(self._steps, 3)).dtype is not torch.float32:
            return
        self._kind, self._channels_last = type(table), table.stride(0) == 1
        hints = [values.expand(3).tolist() for values in statistics[:2]]
        self._output = table_output(table.as_subclass(torch.Tensor), self._channels_last, *hints)
        self._snapshot = Snapshot()
        for step in self._steps:
            self._snapshot.watch_settings(step)
        name = " + ".join(type(step).__name__ for step in self._steps)
        self._stand_in = StandIn(name, self._one_by_one, self._at_once, on_images((), channels=(3,)))

    def _at_once(self, image: Any) -> Any:
        call = type(self._steps[0]).__name__
        tensor = as_tensor(image, call, self._channels_last, torch.float32, self._output)
        is_done = tensor is NotImplemented or self._kind is torch.Tensor
        return tensor if is_done else tensor.as_subclass(self._kind)


def _conversion(steps: list[Any]) -> Any:
    return current.context.deferral.conversions.get(tuple(map(id, steps)), lambda _: _Conversion(steps))


def _merged(steps: list[Any]) -> Iterator[Any]:
    """Each step is looked at when its turn comes, since an earlier one may change it."""
    place = 0
    while place < len(steps):
        run = [steps[place]]
        if type(run[0]).__name__ in _TO_TENSOR:
            run += itertools.takewhile(lambda step: type(step).__name__ in _POINTWISE, steps[place + 1 :])
        yield run[0] if len(run) == 1 else _conversion(run)
        place += len(run)


def _merging(plain: Any) -> Call:
    is_only_a_loop = set(plain.__code__.co_names) <= {"transforms", "len"}  # A later version may do more.

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_only_a_loop or len(args) != 2 or kwargs or type(steps := args[0].transforms) is not list:
            return plain(*args, **kwargs)
        return plain(SimpleNamespace(transforms=_merged(steps)), args[1])

    return call


MERGING = Wrapping(_merging)
