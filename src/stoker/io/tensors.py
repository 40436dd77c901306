"""Images as CHW tensors, under torchvision's names."""

import os
from enum import Enum

import numpy as np
import torch
from PIL.Image import DecompressionBombError

from stoker.io.pixels import Array, Options, decode_frames


class ImageReadMode(Enum):
    """The channels to decode to. Every `mode` argument takes the names as strings too."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = RGB_ALPHA


class ReadError(OSError, RuntimeError):
    """A missing or damaged file. Code written for torchvision catches RuntimeError, for Pillow OSError."""


def read_file(path: str | os.PathLike[str]) -> torch.Tensor:
    """Read a file's bytes into a uint8 tensor."""
    try:
        return torch.from_numpy(np.fromfile(path, dtype=np.uint8))
    except OSError as error:
        raise ReadError(str(error)) from error


def read_image(
    path: str | os.PathLike[str],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> torch.Tensor:
    """`decode_image` for a path."""
    return decode_image(path, mode, apply_exif_orientation)


def decode_image(
    input: torch.Tensor | bytes | str | os.PathLike[str],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> torch.Tensor:
    """Decode a file or its bytes to a CHW tensor, uint8 or for 16-bit files uint16. Animated GIFs are NCHW.

    A palette PNG that is left `UNCHANGED` gives its indices, which is what a segmentation mask needs.
    """
    channels = _parse_mode(mode).value
    options = Options(
        apply_exif_orientation,
        indices=channels == 0,
        transparency=channels in (2, 4),
        luminance=channels in (1, 2),
        stills=("MPO", "PNG"),
    )
    try:
        frames, format = decode_frames(_as_source(input), options)
    except (OSError, DecompressionBombError) as error:
        raise ReadError(str(error)) from error
    if channels == 0 and format == "GIF":
        channels = 3
    frames = [_with_channels(np.atleast_3d(frame), channels) for frame in frames]
    return torch.from_numpy(frames[0] if len(frames) == 1 else np.stack(frames)).movedim(-1, -3)


def decode_jpeg(
    input: torch.Tensor | list[torch.Tensor],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    device: str | torch.device = "cpu",
    apply_exif_orientation: bool = False,
) -> torch.Tensor | list[torch.Tensor]:
    """`decode_image` for the bytes of one JPEG or of several. The CPU decodes them for any `device`."""

    def decode(content: torch.Tensor) -> torch.Tensor:
        if not isinstance(content, torch.Tensor):
            raise ValueError(
                f"decode_jpeg takes tensors of bytes, as read_file gives, not {type(content).__name__}."
            )
        if _as_source(content[:2]) != b"\xff\xd8":
            raise ReadError("These bytes are not a JPEG file. decode_image reads other formats too.")
        return decode_image(content, mode, apply_exif_orientation).to(device)

    return list(map(decode, input)) if isinstance(input, list) else decode(input)


def _parse_mode(mode: Enum | str) -> ImageReadMode:
    name = mode.name if isinstance(mode, Enum) else str(mode).upper()
    if name not in ImageReadMode.__members__:
        raise ValueError(f"mode must be one of {', '.join(ImageReadMode.__members__)}, not {mode!r}.")
    return ImageReadMode[name]


def _as_source(input: torch.Tensor | bytes | str | os.PathLike[str]) -> str | bytes:
    if not isinstance(input, torch.Tensor):
        return os.fspath(input)
    if input.dtype != torch.uint8 or input.ndim != 1:
        raise RuntimeError(
            "An encoded image is a one-dimensional uint8 tensor, as read_file gives, "
            f"not {input.dtype} of shape {tuple(input.shape)}."
        )
    return input.numpy().tobytes()


def _with_channels(pixels: Array, channels: int) -> Array:
    """Convert between grey (1), grey and alpha (2), RGB (3) and RGBA (4). 0 asks for no change."""
    have = pixels.shape[2]
    if channels in (0, have):
        return pixels
    if have > 4:
        raise ReadError(f"An image of {have} bands has no grey or RGB form. Leave mode as UNCHANGED.")
    colour = pixels[..., : 3 if have > 2 else 1]
    if channels > 2:
        colour = np.broadcast_to(colour, (*pixels.shape[:2], 3))
    elif have > 2:
        colour = np.rint(colour @ [[0.299], [0.587], [0.114]]).astype(pixels.dtype)
    if channels % 2:
        return np.array(colour)
    opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    return np.dstack([colour, np.full_like(pixels[..., :1], opaque) if have % 2 else pixels[..., -1:]])
