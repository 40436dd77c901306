"""The pickles that CIFAR comes in, read without running anything that they name."""

import io
import pickle
import pickletools
from typing import Any

import numpy as np


def load_plain_dict(content: bytes, path: str) -> dict[str, Any]:
    """Unpickle a dict of numbers, strings, lists and uint8 arrays. Anything else is refused."""
    try:
        for opcode, argument, _ in pickletools.genops(content):
            # The unpickler would reserve a table with as many slots as this index.
            if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
                raise pickle.UnpicklingError("it refers to more objects than it can hold")
        record = _Unpickler(io.BytesIO(content), encoding="latin1").load()
        return {
            key.decode() if isinstance(key, bytes) else key: value.array if type(value) is _Array else value
            for key, value in record.items()
        }
    except Exception as error:  # A damaged pickle can fail with nearly any type.
        raise ValueError(f"Cannot read {path}: {error}. Delete the file and download it again.") from error


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if code != "u1":
            raise pickle.UnpicklingError("it holds an array that is not uint8")

    def __setstate__(self, state: object) -> None:
        pass


class _Array:
    """Takes the place of NumPy's constructors, which would trust the sizes and pointers in the file."""

    def __init__(self, *_: object) -> None:
        self.array = np.empty(0, np.uint8)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, content = state
        self.array = _from_buffer(content, dtype, shape, "F" if fortran else "C").array


def _from_buffer(content: Any, dtype: _Dtype, shape: Any, order: Any) -> _Array:
    holder = _Array()
    buffer = _encode(content) if isinstance(content, str) else content
    holder.array = np.frombuffer(buffer, np.uint8).reshape(shape, order=order)
    return holder


def _encode(text: str, *_: object) -> bytes:
    return text.encode("latin1")


_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _encode,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in: Any = _STAND_INS.get(f"{module}.{name}".replace("._core.", ".core."))
        if stand_in is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")
        # A fresh function, because a pickle can set attributes on whatever it is given.
        return lambda *arguments: stand_in(*arguments)
