"""Pickling tensors by their bytes, for workers and caches.

torch's own way is slow, writes the whole storage behind a view, and cannot read its newer dtypes back.
"""

import pickle
from typing import Any

import numpy as np
import torch

from stoker.base.dtypes import NUMPY_DTYPES


class TensorPickler(pickle.Pickler):
    """Needs protocol 5. With a `buffer_callback`, no bytes of a dense tensor are copied."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.reduce_tensor(value)
        if type(value) is torch.UntypedStorage and value.device.type == "cpu":
            return self.reduce_storage(value)
        # A read-only array, such as one of a PIL image, would arrive read-only. From torch it does not.
        read_only = type(value) is np.ndarray and not value.flags.writeable
        return value.copy("K").__reduce_ex__(5) if read_only else NotImplemented

    def reduce_tensor(self, value: torch.Tensor) -> Any:
        kind = type(value)
        if kind is not torch.Tensor or value.requires_grad or vars(value):
            wraps_data = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
            if wraps_data or kind.__reduce_ex__ is not torch.Tensor.__reduce_ex__:
                return NotImplemented
            bare = value.as_subclass(torch.Tensor).detach()
            return _subclassed, (bare, kind, value.requires_grad, vars(value))
        if value.layout is not torch.strided or value.is_nested or value.is_quantized or not value.is_cpu:
            return NotImplemented
        if not value.numel():
            return _tensor, (None, value.dtype, tuple(value.shape))
        if not value.is_contiguous():
            # Keeps a layout such as channels-last, and needs no copy for it.
            order = sorted(range(value.ndim), key=value.stride, reverse=True)
            return torch.permute, (_packed(value.permute(order)), np.argsort(order).tolist())
        raw = value
        if value.dtype not in NUMPY_DTYPES:
            raw = value.resolve_conj().as_strided((value.numel(),), (1,)).view(torch.uint8)
        array: Any = raw.numpy(force=True)
        return _tensor, (pickle.PickleBuffer(array), value.dtype, tuple(value.shape))

    def reduce_storage(self, value: torch.UntypedStorage) -> Any:
        array: Any = torch.empty(0, dtype=torch.uint8, device="cpu").set_(value).numpy()
        return _storage, (pickle.PickleBuffer(array),)


def _packed(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype.itemsize == 1:  # torch cannot copy the dtypes of less than a byte.
        return tensor.view(torch.uint8).contiguous().view(tensor.dtype)
    return tensor.contiguous()


def _tensor(data: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    if data is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    if dtype in NUMPY_DTYPES:
        return torch.from_numpy(np.ndarray(shape, NUMPY_DTYPES[dtype], data))
    return torch.frombuffer(data, dtype=dtype).view(shape).detach()


def _storage(data: Any) -> torch.UntypedStorage:
    return torch.from_numpy(np.frombuffer(data, np.uint8)).untyped_storage()


def _subclassed(tensor: torch.Tensor, kind: type[Any], requires_grad: bool, attributes: Any) -> Any:
    result = tensor.requires_grad_(requires_grad).as_subclass(kind)
    vars(result).update(attributes)
    return result
