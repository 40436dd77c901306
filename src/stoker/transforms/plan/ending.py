"""The steps that treat every pixel alike, as one table: what they make of each of the 256 bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from stoker.base.context import Allocate
from stoker.base.fusion import Unscaled
from stoker.core.render import after_steps, levels, table_output
from stoker.deferred.images import image_over
from stoker.transforms import conversion
from stoker.transforms.plan.channels_last import ToChannelsLast, is_marked, marked
from stoker.transforms.plan.lowering import Form
from stoker.tv_tensors.kinds import plain, rewrap

_TO_TENSOR = (conversion.ToTensor, conversion.PILToTensor, conversion.ToImage)
_TO_DTYPE = (conversion.ToDtype, conversion.ConvertImageDtype)


def is_pointwise(step: Any, form: Form) -> bool:
    if isinstance(step, conversion.Normalize):
        by_channel = all(np.shape(values)[1:] in ((), (1, 1)) for values in (step.mean, step.std))
        return by_channel and form is not Form.PILLOW
    if isinstance(step, _TO_DTYPE):
        return isinstance(step.dtype, torch.dtype) and step.dtype.itemsize <= 8
    return isinstance(step, (*_TO_TENSOR, conversion.ToPureTensor, ToChannelsLast))


def form_after(step: Any, form: Form) -> Form:
    if isinstance(step, conversion.ToPILImage):
        return Form.PILLOW
    if form is Form.PILLOW and isinstance(step, _TO_TENSOR):
        return Form.VALUES if isinstance(step, conversion.ToTensor) else Form.BYTES
    if form is Form.BYTES and isinstance(step, _TO_DTYPE) and step.dtype is not torch.uint8:
        return Form.VALUES
    return form


class Ending:
    """Found by running the steps themselves on a ramp, so it cannot disagree with them."""

    def __init__(self, steps: Sequence[Any], channels: int) -> None:
        ramp, identity = after_steps(steps, channels), levels(channels)[:, None]
        #: Tells the type of a sample. None for a PIL image.
        self._like = ramp if isinstance(ramp, torch.Tensor) else None
        table = plain(identity if self._like is None else ramp).contiguous()
        #: Three means make three channels of a grey image.
        self.channels = len(table)
        self.dtype = table.dtype
        self.channels_last = self._like is None or is_marked(self._like)

        mean, std = _statistics(steps, self.channels)
        self.output = table_output(table, self.channels_last, mean, std)
        #: The same ending, for the device to do. None unless that gives the very same values.
        self.deferred = None
        if self.dtype.is_floating_point and not self.channels_last:
            identity = identity.expand_as(table)
            deferred = Unscaled(identity, mean, std, self.dtype)
            self.deferred = deferred if torch.equal(deferred.scale(identity), table) else None

    def allocate(self, allocate: Allocate, count: int, height: int, width: int) -> "Batch":
        if self.channels_last:
            memory = allocate((count, height, width, self.channels), self.dtype)
            return Batch(memory.permute(0, 3, 1, 2), _as_array(memory))
        memory = allocate((count, self.channels, height, width), self.dtype)
        return Batch(memory, _as_array(memory))

    def sample(self, batch: "Batch") -> Any:
        """A batch of one, in the type that the steps would return."""
        if self._like is None:
            return image_over(batch.array[0], {})
        sample = rewrap(batch.tensor[0], self._like)
        return marked(sample) if self.channels_last else sample


class Batch:
    """The same memory twice: as NCHW for the user, and in its own order for the core."""

    __slots__ = ("array", "tensor")

    def __init__(self, tensor: torch.Tensor, array: npt.NDArray[Any]) -> None:
        self.tensor, self.array = tensor, array


def _as_array(tensor: torch.Tensor) -> npt.NDArray[Any]:
    # NumPy has no bfloat16 or float8, and the core only needs the width.
    narrow = {1: torch.uint8, 2: torch.int16}.get(tensor.itemsize)
    return (tensor.view(narrow) if narrow else tensor).numpy()


def _statistics(steps: Sequence[Any], channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    mean, std = next(((s.mean, s.std) for s in steps if isinstance(s, conversion.Normalize)), (0, 1))

    def by_channel(values: Any) -> tuple[float, ...]:
        return tuple(torch.as_tensor(values, dtype=torch.float64).flatten().expand(channels).tolist())

    return by_channel(mean), by_channel(std)
