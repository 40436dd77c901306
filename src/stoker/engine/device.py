"""The last leg of a batch: into pinned memory, and on to a device while the one before is in use."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from stoker.base.fusion import Unscaled
from stoker.collate.objects import fields_of, with_fields

_ATOMS = (str, bytes, int, float, type)


def _walk(value: Any, visit: Callable[[Any], Any], method: str, above: tuple[int, ...] = ()) -> Any:
    """Visit the tensors in any nesting, and objects with `method`. What holds neither is not rebuilt."""
    if isinstance(value, _ATOMS) or id(value) in above:
        return value
    if isinstance(value, torch.Tensor | Unscaled):
        return visit(value)
    if hasattr(value, method) and not isinstance(value, Mapping):
        return visit(value)
    old = fields_of(value)
    new = {key: _walk(item, visit, method, (*above, id(value))) for key, item in old.items()}
    if all(new[key] is old[key] for key in old):
        return value
    return tuple(new.values()) if type(value) is tuple else with_fields(value, new)


def pin(batch: Any) -> Any:
    return _walk(batch, lambda value: value.pin_memory(), "pin_memory")


class Transfer:
    """`start` queues a batch's copy. `finish` makes the trainer's stream wait for it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: Any = None
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
            self._device = self._stream.device

    def start(self, batch: Any) -> tuple[Any, Any]:
        if self._stream is None:
            return _walk(batch, self._send, "to"), None
        with torch.cuda.stream(self._stream):
            return _walk(batch, self._send, "to"), self._stream.record_event()

    def _send(self, value: Any) -> Any:
        if isinstance(value, Unscaled):
            return value.scale(self._send(value.pixels))
        if not isinstance(value, torch.Tensor):
            return value
        if self._stream is None or not value.is_cpu:
            return value.to(self._device)
        # From pinned memory only: our own buffers are recycled without regard to copies in flight.
        return value.pin_memory().to(self._device, non_blocking=True)

    def finish(self, started: tuple[Any, Any]) -> Any:
        batch, copied = started
        trainers = None if copied is None else torch.cuda.current_stream(self._device)
        if trainers is not None:
            trainers.wait_event(copied)

        def arrive(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                # We cannot see its tensors, so it moves on the trainer's stream.
                return value.to(self._device)
            if trainers is not None:
                # Or its memory would go to the next copy while still being read.
                value.record_stream(trainers)
            return value

        return _walk(batch, arrive, "to")
