"""A result as one message. Large tensors stay where they are, in shared buffers; the rest is copied."""

import io
import os
import pickle
import weakref
from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.base.dtypes import NUMPY_DTYPES
from stoker.engine.buffers import SMALLEST_SHARED, Buffer, BufferPool, Bytes, Lease, address, aligned
from stoker.storage.shared import map_file

# The kernel allows a process about 65,000 mappings. A user who keeps more batches than this gets copies.
_MOST_LEASES = 8192
_leases: "weakref.WeakSet[Lease]" = weakref.WeakSet()

Span = tuple[int, int, int]  # A buffer's key, and the start and end of the bytes in it.


class Parcel(NamedTuple):
    #: The pickle, or None if it is so large that it lies in the last span.
    pickled: bytes | None
    spans: list[Span]
    #: Key and size of each buffer that the trainer sees for the first time. Its descriptor goes along.
    fresh: list[tuple[int, int]]


def _tensor(data: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    if dtype in NUMPY_DTYPES:
        return torch.from_numpy(np.ndarray(shape, NUMPY_DTYPES[dtype], data))
    return torch.frombuffer(data, dtype=dtype).view(shape).detach()


def _dressed(tensor: torch.Tensor, kind: type[Any], requires_grad: bool, attributes: dict[str, Any]) -> Any:
    dressed = tensor.requires_grad_(requires_grad).as_subclass(kind)
    vars(dressed).update(attributes)
    return dressed


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            # A read-only array, such as one of a PIL image, would arrive read-only. From torch it does not.
            read_only = type(value) is np.ndarray and not value.flags.writeable
            return value.copy("K").__reduce_ex__(5) if read_only else NotImplemented
        kind = type(value)
        if kind is not torch.Tensor or value.requires_grad or vars(value):
            wraps_data = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
            if wraps_data or kind.__reduce_ex__ is not torch.Tensor.__reduce_ex__:
                return NotImplemented
            bare = value.as_subclass(torch.Tensor).detach()
            return _dressed, (bare, kind, value.requires_grad, vars(value))
        unusual = value.layout is not torch.strided or value.is_nested or value.is_quantized
        if unusual or not value.is_cpu or not value.numel():
            return NotImplemented
        if not value.is_contiguous():
            # Keeps a layout such as channels-last, and needs no copy for it.
            order = sorted(range(value.ndim), key=value.stride, reverse=True)
            return torch.permute, (value.permute(order).contiguous(), np.argsort(order).tolist())
        raw = value
        if value.dtype not in NUMPY_DTYPES:
            raw = value.as_strided((value.numel(),), (1,)).view(torch.uint8)
        array: Any = raw.numpy(force=True)
        return _tensor, (pickle.PickleBuffer(array), value.dtype, tuple(value.shape))


def split(value: Any, pickler: type[pickle.Pickler]) -> tuple[bytes, list[Bytes]]:
    """Pickle a value, but for the large arrays in it."""
    large: list[Bytes] = []

    def stays_in_the_pickle(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= SMALLEST_SHARED:
            large.append(np.frombuffer(raw, np.uint8))
        return raw.nbytes < SMALLEST_SHARED

    file = io.BytesIO()
    pickler(file, protocol=5, buffer_callback=stays_in_the_pickle).dump(value)
    return file.getvalue(), large


def pack(value: Any, pool: BufferPool) -> tuple[Parcel, list[Buffer]]:
    """The worker's side. Also gives the fresh buffers, whose descriptors must be sent."""
    pickled: bytes | None
    pickled, large = split(value, _Pickler)
    if len(pickled) >= SMALLEST_SHARED:
        large.append(np.frombuffer(pickled, np.uint8))
        pickled = None
    if not large:
        return Parcel(pickled, [], []), []

    spans = _place(large, pool)
    used = [
        buffer for buffer in {b.key: b for b in pool.lent}.values() if any(buffer.key == s[0] for s in spans)
    ]
    for buffer in used:
        buffer.holders += 1  # The trainer, until it sends the key back.
    fresh = [buffer for buffer in used if buffer.shared and buffer.shared.fd >= 0]
    return Parcel(pickled, spans, [(buffer.key, len(buffer.memory)) for buffer in fresh]), fresh


def _place(arrays: list[Bytes], pool: BufferPool) -> list[Span]:
    """Find each array in this task's buffers, and copy those that lie elsewhere into one more."""

    def find(array: Bytes) -> Span | None:
        for buffer in pool.lent:
            if 0 <= (start := address(array) - address(buffer.memory)) < len(buffer.memory):
                return buffer.key, start, start + len(array)
        return None

    found = [find(array) for array in arrays]
    size = sum(aligned(len(array)) for array, span in zip(arrays, found, strict=True) if span is None)
    room = pool.lend(size) if size else np.empty(0, np.uint8)
    spans, start = [], 0
    for array, span in zip(arrays, found, strict=True):
        if span is None:
            room[start : start + len(array)] = array
            span = (pool.lent[-1].key, start, start + len(array))
            start += aligned(len(array))
        spans.append(span)
    return spans


class Mappings:
    """The trainer's side: its view of one worker's buffers."""

    def __init__(self) -> None:
        self._memory: dict[int, Bytes] = {}
        #: The keys of buffers that the user has let go of.
        self.returned: deque[int] = deque()

    def update(self, parcel: Parcel, descriptors: deque[int], freed: list[int]) -> None:
        for key in freed:
            self._memory.pop(key, None)
        for key, size in parcel.fresh:
            descriptor = descriptors.popleft()
            try:
                self._memory[key] = map_file(descriptor, size)
            finally:
                os.close(descriptor)

    def unpack(self, parcel: Parcel) -> Any:
        lent = {}
        for key in {span[0] for span in parcel.spans}:
            lease = Lease(self._memory[key], key, self.returned)
            _leases.add(lease)
            lent[key] = np.asarray(lease)
        arrays = [lent[key][start:end] for key, start, end in parcel.spans]
        if arrays and len(_leases) > _MOST_LEASES:
            arrays = [array.copy() for array in arrays]
        return pickle.loads(parcel.pickled or arrays.pop().data, buffers=arrays)
