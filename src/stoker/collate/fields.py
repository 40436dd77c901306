"""The nesting of samples: taking containers apart and putting them together again."""

import copy
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

from stoker.base.context import current

#: The keys and positions that lead from a sample to one of its fields.
Path = tuple[Any, ...]

#: Far above any real sample, and a quick end to one that contains itself.
MAX_DEPTH = 100

TEXT = (str, bytes)
# The built-in types come first, since a check against an abstract class is several times as slow.
_CONTAINERS = (tuple, list, dict, Mapping, Sequence)


def field_name(path: Path) -> str:
    return "sample" + "".join(f"[{key!r}]" for key in path)


def sample_name(place: int, samples: Sequence[Any]) -> str:
    """Name one of the samples being collated: by its index in the dataset, where the loader told us."""
    indices = current.context.indices
    return f"sample {indices[place]!r}" if len(indices) == len(samples) else f"sample {place} of the batch"


def is_container(value: Any) -> bool:
    return isinstance(value, _CONTAINERS) and not isinstance(value, TEXT)


def columns(samples: Sequence[Any], path: Path) -> dict[Any, Sequence[Any]]:
    """Turn containers of the same layout into one column of values for each key or position."""
    if len(path) >= MAX_DEPTH:
        raise ValueError(f"{field_name(path[:5])}... is nested more than {MAX_DEPTH} levels deep.")
    first = samples[0]
    try:
        if type(first) is tuple or not isinstance(first, Mapping):
            return dict(enumerate(zip(*samples, strict=True)))
        if len(set(map(len, samples))) == 1:
            return {key: [sample[key] for sample in samples] for key in first}
    except (ValueError, TypeError, LookupError) as error:
        raise _layout_error(samples, path) or error from None
    raise _layout_error(samples, path) or RuntimeError(f"{field_name(path)} differs between samples.")


def _layout_error(samples: Sequence[Any], path: Path) -> Exception | None:
    first, field = samples[0], field_name(path)
    for place, other in enumerate(samples):
        ours, theirs = sample_name(0, samples), sample_name(place, samples)
        if not hasattr(other, "__len__") or isinstance(first, Mapping) != isinstance(other, Mapping):
            kinds = type(first).__name__, type(other).__name__
            return TypeError(f"{field} is a {kinds[0]} in {ours} but a {kinds[1]} in {theirs}.")
        if isinstance(first, Mapping):
            for key in (*first, *other):
                if key not in first or key not in other:
                    having, lacking = (ours, theirs) if key in first else (theirs, ours)
                    return KeyError(
                        f"{field_name((*path, key))} is in {having} but not in {lacking}. "
                        "Give every sample the same keys."
                    )
        elif len(other) != len(first):
            return RuntimeError(
                f"{field} has {len(first)} items in {ours} but {len(other)} in {theirs}. "
                "Use collate_fn=stoker.collate.Pad() to pad them, or stoker.collate.Lists() to keep them."
            )
    return None


def rebuild(like: Any, values: dict[Any, Any]) -> Any:
    """A container of the type of `like` with new values. As in torch, a plain tuple becomes a list."""
    kind = type(like)
    if kind is dict:
        return values
    if isinstance(like, tuple) or kind is list:
        return kind(*values.values()) if hasattr(like, "_fields") else list(values.values())
    plain = values if isinstance(like, Mapping) else list(values.values())
    try:
        if not isinstance(like, MutableMapping | MutableSequence):
            return kind(plain)
        # A copy keeps what a constructor would lose, such as a default factory or attributes.
        rebuilt = copy.copy(like)
        for key, value in values.items():
            rebuilt[key] = value
    except TypeError:  # Such as `range`, which cannot be made from its items.
        return plain
    return rebuilt


def items(container: Any) -> dict[Any, Any]:
    return dict(container.items() if isinstance(container, Mapping) else enumerate(container))
