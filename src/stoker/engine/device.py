"""A batch's last step: into pinned memory, and on to a device while the one before is in use."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from stoker.base.fusion import Unscaled
from stoker.base.tree import map_leaves
from stoker.collate.objects import fields_of, with_fields

_ATOMS = (str, bytes, int, float, type)

# The memory that torch's pinned allocator gave us. torch keeps a block from reuse while it is being copied,
# but recognises it only through its own storage: not through a view that has been to NumPy and back.
_tracked: "weakref.WeakSet[torch.UntypedStorage]" = weakref.WeakSet()


def allocate_pinned(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)
    _tracked.add(tensor.untyped_storage())
    return tensor


def _walk(batch: Any, visit: Callable[[Any], Any], method: str) -> Any:
    """Visit the tensors in any nesting, and objects with `method`. What holds neither is not rebuilt."""

    def is_visited(value: Any) -> bool:
        if isinstance(value, Mapping):
            own = getattr(type(value), method, None)  # A mapping may give its keys as attributes.
            # The batches of transformers only move their tensors, which we can do ahead of time.
            return own is not None and not getattr(own, "__module__", "").startswith("transformers.")
        return not isinstance(value, _ATOMS) and (isinstance(value, Unscaled) or hasattr(value, method))

    return map_leaves(
        lambda leaf: visit(leaf) if is_visited(leaf) else leaf,
        batch,
        lambda value: None if isinstance(value, _ATOMS) or is_visited(value) else fields_of(value),
        _rebuilt,
    )


def _rebuilt(old: Any, new: dict[Any, Any]) -> Any:
    if all(new[key] is item for key, item in fields_of(old).items()):
        return old
    return tuple(new.values()) if type(old) is tuple else with_fields(old, new)


def _pinned(value: Any) -> Any:
    if not _is_dense(value):
        return value.pin_memory()
    # Pinning keeps the strides, and cannot write into those of an expanded tensor.
    is_expanded = 0 in value.stride() and not value.is_contiguous()
    is_untracked = value.untyped_storage() not in _tracked and value.is_pinned()
    pinned = (value.clone() if is_expanded or is_untracked else value).pin_memory()
    _tracked.add(pinned.untyped_storage())
    if type(pinned) is torch.Tensor is not type(value) and not isinstance(value, torch.nn.Parameter):
        pinned = pinned.as_subclass(type(value))  # torchvision 0.21 unwraps its types here.
        vars(pinned).update(vars(value))
    return pinned


def pin(batch: Any) -> Any:
    return _walk(batch, _pinned, "pin_memory")


def _is_dense(value: Any) -> bool:
    is_strided = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return is_strided and not (value.is_nested or value.is_quantized)


@functools.cache
def _copy_stream(index: int) -> Any:
    """One for each GPU: memory that was allocated on a stream is reused on no other."""
    return torch.cuda.Stream(index)  # type: ignore[no-untyped-call]


class DeviceTransfer:
    """Copies a batch to the device, and the next one while that is in use."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: Any = None
        #: The next batch, and its copy that is under way.
        self._ahead: tuple[Any, Any] | None = None
        if device.type == "cuda":
            self._stream = _copy_stream(torch.cuda.current_device() if device.index is None else device.index)
            self._device = self._stream.device

    def __call__(self, batch: Any) -> Any:
        ahead, self._ahead = self._ahead, None
        return self._finish(ahead[1] if ahead and ahead[0] is batch else self._start(batch))

    def prefetch(self, batch: Any) -> None:
        self._ahead = (batch, self._start(batch))

    def _start(self, batch: Any) -> tuple[Any, Any]:
        if self._stream is None:
            return _walk(batch, self._send, "to"), None
        with torch.cuda.stream(self._stream):
            return _walk(batch, self._send, "to"), self._stream.record_event()

    def _send(self, value: Any) -> Any:
        if isinstance(value, Unscaled):
            return value.scale(self._send(value.pixels))
        if not _is_dense(value):
            return value
        if self._stream is None:
            return value.to(self._device)
        if not value.is_cpu:
            return value  # The trainer's stream may still be computing it.
        # From pinned memory only: our own buffers are recycled without regard to copies in flight.
        return _pinned(value).to(self._device, non_blocking=True)

    def _finish(self, started: tuple[Any, Any]) -> Any:
        """Make the trainer's stream wait for the copy."""
        batch, copied = started
        trainers = None if copied is None else torch.cuda.current_stream(self._device)
        if trainers is not None:
            trainers.wait_event(copied)

        def arrive(value: Any) -> Any:
            if not _is_dense(value):
                # `record_stream` cannot reach its memory, so it moves on the trainer's stream.
                moved = value.to(self._device)
                return value if moved is None else moved
            if trainers is not None:
                value = value.to(self._device)
                # Or its memory would go to the next copy while still being read.
                value.record_stream(trainers)
            return value

        return _walk(batch, arrive, "to")
