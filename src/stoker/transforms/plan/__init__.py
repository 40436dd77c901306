"""A list of transforms, folded into as few native calls as it allows."""

from stoker.core.sources import native_jpeg
from stoker.io.images import decode_pixels
from stoker.transforms.plan.channels_last import ToChannelsLast
from stoker.transforms.plan.plan import Plan, plan_for

__all__ = ["Plan", "ToChannelsLast", "decode_pixels", "native_jpeg", "plan_for"]
