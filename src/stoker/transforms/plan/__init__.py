"""A list of transforms, folded into as few native calls as it allows."""

from stoker import _native
from stoker.transforms.plan.channels_last import ToChannelsLast
from stoker.transforms.plan.plan import Plan, plan_for
from stoker.transforms.plan.sources import decode_pixels

__all__ = ["Plan", "ToChannelsLast", "decode_pixels", "native_jpeg", "plan_for"]


def native_jpeg() -> bool:
    """Whether the core was built with libjpeg-turbo. If not, Pillow decodes."""
    return _native.DECODES_JPEG
