"""The fields of a sample in a shard, to and from bytes. A field's suffix says what it holds."""

import gzip
import io
import json
import operator
import os
from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from stoker.base.dtypes import TORCH_DTYPES
from stoker.datasets.shards.tar import MAX_SAMPLE_BYTES
from stoker.io.images import Encoded

Decoder = Callable[[bytes], Any]

JPEG_SUFFIXES = frozenset(("jpg", "jpeg"))
IMAGE_SUFFIXES = JPEG_SUFFIXES | {"png", "webp", "bmp", "gif", "tif", "tiff", "ppm", "pgm", "pbm", "avif"}
IMAGE_SUFFIXES |= {"jp2", "img", "image"}
_INTEGERS = ("cls", "cls2", "class", "count", "index", "inx", "id")
_TEXTS = ("txt", "text", "transcript")
_JSON = ("json", "jsn")
_TORCH = ("pth", "pt")

DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(_INTEGERS, int),
    **dict.fromkeys(_TEXTS, bytes.decode),
    **dict.fromkeys(_JSON, json.loads),
    **dict.fromkeys(_TORCH, lambda data: torch.load(io.BytesIO(data), "cpu", weights_only=True)),
    "npy": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
    "npz": lambda data: dict(np.load(io.BytesIO(data), allow_pickle=False)),
}


def format_of(suffix: str) -> str:
    """The part of a suffix such as "mask.png" or "txt.gz" that names the format."""
    return suffix.removesuffix(".gz").rpartition(".")[2]


def gunzip(data: bytes) -> bytes:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        whole = bytearray()
        while piece := file.read(1 << 20):
            whole += piece
            if len(whole) > MAX_SAMPLE_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_SAMPLE_BYTES >> 30} GiB")
    return bytes(whole)


def suffix_for(value: Any) -> str:
    """A format that holds `value` without loss."""
    if isinstance(value, Encoded):
        suffix = suffix_for(Path(value.label))
        return suffix if suffix in IMAGE_SUFFIXES else "img"
    if isinstance(value, os.PathLike):
        suffix = Path(value).suffix[1:].lower()
        if suffix == "gz":  # Such as "nii.gz".
            return f"{suffix_for(Path(value).with_suffix(''))}.gz"
        return "jpg" if suffix in JPEG_SUFFIXES else suffix or "bin"
    if isinstance(value, Image.Image):
        return "png" if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "tiff"
    if isinstance(value, torch.Tensor):
        return "npy" if value.dtype in TORCH_DTYPES.values() else "pth"
    for kind, suffix in ((bool | np.bool_, "json"), (Integral, "cls"), (str, "txt"), (bytes, "bin")):
        if isinstance(value, kind):
            return suffix
    if isinstance(value, np.ndarray):
        return "npy"
    return "pth" if _holds_tensor(value) else "json"


def _holds_tensor(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_tensor, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, torch.Tensor)


def suffix_for_key(name: str, value: Any) -> str:
    """The suffix for an item of a dict: its key, with a format after it unless the key names one."""
    if isinstance(value, os.PathLike):
        own = f".{Path(value).name.lower()}"
        if not Path(value).suffix or own.endswith((f".{format_of(name)}", f".{format_of(name)}.gz")):
            return f"{name}.gz" if own.endswith(".gz") and not name.endswith(".gz") else name
    return name if isinstance(value, bytes) or _suits(name, value) else f"{name}.{suffix_for(value)}"


def _suits(name: str, value: Any) -> bool:
    """An "id" may be text, and an "image" floats."""
    kind = format_of(name)
    if kind in _INTEGERS:
        return isinstance(value, Integral) or (kind == "cls" and hasattr(value, "__index__"))
    if kind in _TEXTS:
        return isinstance(value, str)
    if kind in ("img", "image"):
        return isinstance(value, Image.Image | Encoded | os.PathLike)
    return kind in DECODERS or kind in IMAGE_SUFFIXES


def encode(value: Any, suffix: str) -> bytes:
    """Bytes and the files behind paths are stored as they are."""
    if isinstance(value, Encoded):
        value = value.source if isinstance(value.source, bytes) else Path(value.source)
    if isinstance(value, os.PathLike):
        data = Path(value).read_bytes()
        is_plain = suffix.endswith(".gz") and not data.startswith(b"\x1f\x8b")
        return gzip.compress(data, mtime=0) if is_plain else data
    if isinstance(value, bytes):
        return value
    if suffix.endswith(".gz"):
        return gzip.compress(encode(value, suffix.removesuffix(".gz")), mtime=0)
    kind, file = format_of(suffix), io.BytesIO()
    if kind in _INTEGERS:
        return b"%d" % operator.index(value)
    if kind in _JSON:
        return json.dumps(value, default=_listed).encode()
    if kind in IMAGE_SUFFIXES:
        image = value if isinstance(value, Image.Image) else _as_image(value)
        kind = suffix_for(image) if kind in ("img", "image") else kind
        image.save(file, Image.registered_extensions()[f".{kind}"], **_quality(kind))
    elif kind in _TORCH:
        torch.save(_compact(value), file)
    elif kind == "npy":
        np.save(file, value.numpy(force=True) if torch.is_tensor(value) else value, allow_pickle=False)
    elif kind == "npz":
        np.savez(file, **value)
    elif isinstance(value, str):
        return value.encode()
    else:
        raise TypeError(f"a {type(value).__name__} has no form as .{kind}. Give bytes, or another suffix")
    return file.getvalue()


def _quality(kind: str) -> dict[str, Any]:
    return {"quality": 95} if kind in (*JPEG_SUFFIXES, "webp", "avif") else {}


def _as_image(value: Any) -> Image.Image:
    if isinstance(value, torch.Tensor):
        value = (value.permute(1, 2, 0) if value.ndim == 3 else value).numpy(force=True)
    if not isinstance(value, np.ndarray) or value.dtype not in (np.uint8, np.uint16):
        raise TypeError("an image must be a PIL image or hold uint8 or uint16 values. Use .npy for others")
    return Image.fromarray(value[..., 0] if value.ndim == 3 and value.shape[2] == 1 else value)


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    raise TypeError(f"JSON cannot hold a {type(value).__name__}, and nothing is pickled. Give it as bytes")


def _compact(value: Any) -> Any:
    """What `weights_only` loads, without the whole storage that a view of a tensor would drag along."""
    if isinstance(value, Mapping):
        return {key: _compact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_compact(item) for item in value]
    if isinstance(value, torch.Tensor | np.ndarray):
        return torch.as_tensor(value).detach().as_subclass(torch.Tensor).clone()
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"a {type(value).__name__} could only be pickled, and nothing is. Give it as bytes")
