"""From the bytes of a sample in a shard to what the user asked for."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stoker.base.context import current
from stoker.datasets.shards.fields import DECODERS, IMAGE_SUFFIXES, JPEG_SUFFIXES, Decoder, format_of, gunzip
from stoker.datasets.shards.tar import RawSample
from stoker.io.depth import exceeds_pillow
from stoker.io.images import Encoded
from stoker.io.pixels import Options, decode_frames
from stoker.transforms.plan import plan_for

KEY, URL, ANY_IMAGE = "__key__", "__url__", "image"

Transform = Callable[..., Any] | None

_DOTTED_KEYS = "A sample's name ends at its first dot. If the names hold dots, pass dotted_keys=True."


class DefaultMode(str):
    """A mode that the user has not asked for, and so does not apply to an image that no transform is for."""


DEFAULT_MODE = DefaultMode("RGB")


class SampleMaker:
    def __init__(
        self,
        fields: Sequence[str] | None,
        decoders: Mapping[str, Decoder],
        mode: str | None,
        dotted_keys: bool | None = None,
    ) -> None:
        self._choices = None if fields is None else [field.lower().split(";") for field in fields]
        self._named = {suffix for choices in self._choices or () for suffix in choices}
        self._decoders = decoders
        self._mode = None if mode is None else str(mode)
        self._mode_is_given = not isinstance(mode, DefaultMode)
        self._keys_are_unclear = dotted_keys is None
        self._has_warned = False

    def wants(self, suffix: str) -> bool:
        if self._choices is None or suffix in self._named:
            return True
        return ANY_IMAGE in self._named and format_of(suffix) in IMAGE_SUFFIXES

    def make(
        self, raw: RawSample, url: str, transform: Transform, on_target: Transform, joint: Transform
    ) -> Any:
        if raw.fault:
            raise ValueError(f"Cannot use the sample {raw.key!r} of {url}: {raw.fault}.")
        if self._keys_are_unclear:
            self._warn_of_merged_samples(raw, url)
        converts = self._mode_is_given or transform is not None or joint is not None
        if self._choices is not None:
            suffixes = [self._choose(raw, url, choices) for choices in self._choices]
            values = [self._value(raw, url, suffixes[0], converts or _is_jpeg(suffixes[0]), transform)]
            for place, suffix in enumerate(suffixes[1:]):
                step = None if place else on_target
                is_photo = self._is_photo(suffix, step is not None or joint is not None)
                values.append(self._value(raw, url, suffix, is_photo, step))
            if joint is None:
                return tuple(values)
            return tuple(joint(*values)) if len(values) > 1 else (joint(*values),)
        images = _images(raw)
        if (transform is not None and len(images) != 1) or (
            on_target is not None and "cls" not in raw.fields
        ):
            raise ValueError(
                f'transform is for a sample\'s one image and target_transform for its "cls", but {raw.key!r} '
                f"of {url} has {list(raw.fields)}. Say which two fields they are for, with fields=."
                + _hint(raw)
            )
        sample: dict[str, Any] = {KEY: raw.key}
        for suffix in raw.fields:
            is_input = images == [suffix]
            step = transform if is_input else on_target if suffix == "cls" else None
            is_photo = self._is_photo(suffix, is_input or joint is not None)
            sample[suffix] = self._value(raw, url, suffix, is_photo or (is_input and converts), step)
        return sample if joint is None else joint(sample)

    def _is_photo(self, suffix: str, is_input: bool) -> bool:
        """Collections of photos hold a few grey ones, which must batch with the rest. depth.jpg is none."""
        return _is_jpeg(suffix) and (is_input or self._mode_is_given or suffix in JPEG_SUFFIXES)

    def _choose(self, raw: RawSample, url: str, choices: list[str]) -> str:
        for choice in choices:
            if choice in raw.fields or choice in (KEY, URL):
                return choice
            if choice == ANY_IMAGE and (images := _images(raw)):
                return self._any_image(raw, url, images)
        raise ValueError(
            f"The sample {raw.key!r} of {url} has no field {';'.join(choices)!r}, only {list(raw.fields)}. "
            'Name alternatives as in "jpg;png", and keep a sample\'s files together (tar --sort=name).'
            + _hint(raw)
        )

    def _any_image(self, raw: RawSample, url: str, images: list[str]) -> str:
        """One that `fields` does not name besides, and "jpg" rather than "mask.png"."""
        images = [suffix for suffix in images if suffix not in self._named] or images
        images = [suffix for suffix in images if "." not in suffix] or images
        if len(images) > 1:
            self._warn_once(
                f'The field "image" fits {images[:5]} of the sample {raw.key!r} of {url}, and gives only the '
                f"first. Name the ones you want in fields=.{_hint(raw)}"
            )
        return images[0]

    def _warn_of_merged_samples(self, raw: RawSample, url: str) -> None:
        """As of cat.1.jpg and cat.2.jpg. `write_shards` numbers fields too, but under keys of digits."""
        numbered = [format_of(suffix) for suffix in raw.fields if suffix[:1].isdigit() and "." in suffix]
        if len(set(numbered)) < len(numbered) and not (len(raw.key) == 9 and raw.key.isdigit()):
            names = [f"{raw.key}.{suffix}" for suffix in raw.fields]
            self._warn_once(
                f"{len(names)} files of {url} make one sample, such as {names[:3]}. {_DOTTED_KEYS} "
                "If the files belong together, pass dotted_keys=False."
            )

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(message, stacklevel=2)

    def _value(self, raw: RawSample, url: str, suffix: str, converts: bool, transform: Transform) -> Any:
        value = (
            raw.key if suffix == KEY else url if suffix == URL else self._decode(raw, url, suffix, converts)
        )
        if isinstance(value, Encoded):
            if transform is not None and current.context.fuse:
                self._plan = plan_for(transform)  # Held, so that the next sample finds it again.
                return self._plan.apply(value)
            value = value.decode()
        return value if transform is None else transform(value)

    def _decode(self, raw: RawSample, url: str, suffix: str, converts: bool) -> Any:
        data, kind = raw.fields[suffix], format_of(suffix)
        name = f"{raw.key}.{suffix} in {url}"
        try:
            if suffix in self._decoders:
                return self._decoders[suffix](data)
            if suffix.endswith(".gz"):
                data = gunzip(data)
            if kind in self._decoders:
                return self._decoders[kind](data)
            if kind in IMAGE_SUFFIXES:
                # Any other image is likely a mask or a depth map, whose values must stay as they are.
                mode = self._mode if converts else None
                if mode is None and exceeds_pillow(data):
                    frames, _ = decode_frames(data, Options())
                    return frames[0] if len(frames) == 1 else np.stack(frames)
                return Encoded(data, mode, name=name)
            return DECODERS[kind](data) if kind in DECODERS else data
        except Exception as error:  # Each format has exceptions of its own.
            raise ValueError(
                f'Cannot decode {name}: {error}. Repair the shard, or give the loader on_error="skip".'
            ) from error


def _images(raw: RawSample) -> list[str]:
    return [suffix for suffix in raw.fields if format_of(suffix) in IMAGE_SUFFIXES]


def _is_jpeg(suffix: str) -> bool:
    return format_of(suffix) in JPEG_SUFFIXES


def _hint(raw: RawSample) -> str:
    return f" {_DOTTED_KEYS}" if any("." in suffix.removesuffix(".gz") for suffix in raw.fields) else ""
