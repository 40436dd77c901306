"""A stand-in for the first step of Hugging Face's image processors, which turns each image into planes."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from stoker.core.stand_in import noise
from stoker.deferred import steps
from stoker.deferred.images import image_over, is_plain_image
from stoker.deferred.patches import Hook, Patch

_BACKENDS = "transformers.image_processing_backends"


def _process_image(
    self: Any,
    image: Any,
    do_convert_rgb: Any = None,
    input_data_format: Any = None,
    device: Any = None,
    **_: Any,
) -> Any:
    if device is not None or not is_plain_image(image) or image.mode != "RGB" or "transparency" in image.info:
        return NotImplemented
    return steps.as_tensor(image, "the image processor", channels_last=False)


def _trial(process_image: Callable[..., Any]) -> Iterator[Any]:
    processor = object.__new__(sys.modules[_BACKENDS].TorchvisionBackend)
    return (process_image(processor, image_over(noise(), {}), converts) for converts in (False, True))


_HOOK = Hook(_process_image, _trial)


def patches() -> Iterator[Patch]:
    backend = getattr(sys.modules.get(_BACKENDS), "TorchvisionBackend", None)
    if backend is not None and "process_image" in vars(backend):
        yield _HOOK.patch(backend, "process_image")
