"""What a loader, a dataset or a transform knows of its batches."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

_LINKS = ("transforms", "transform", "dataset", "datasets")


def normalisation_of(source: Any) -> tuple[Any, Any] | None:
    """The mean and std of its `Normalize`, of whichever library, or of a preset that holds both."""
    for part in _parts(source, set()):
        mean, std = getattr(part, "mean", None), getattr(part, "std", None)
        is_preset = hasattr(part, "crop_size")
        if (type(part).__name__ == "Normalize" or is_preset) and mean is not None and std is not None:
            return mean, std
    return None


def classes_of(source: Any) -> Any:
    """Class names, as a list or by label."""
    for part in _parts(source, set()):
        if isinstance(labels := getattr(part, "class_to_idx", None), Mapping):
            return {label: name for name, label in reversed(list(labels.items()))}  # The first of synonyms.
        for name in ("categories", "classes"):
            if isinstance(names := getattr(part, name, None), Mapping | list | tuple) and names:
                return names
        if isinstance(categories := getattr(getattr(part, "coco", None), "cats", None), Mapping):
            return {label: category.get("name", label) for label, category in categories.items()}
    return None


def _parts(source: Any, seen: set[int]) -> Iterator[Any]:
    if source is None or id(source) in seen:
        return
    seen.add(id(source))
    yield source
    for link in _LINKS:
        linked = getattr(source, link, None)
        is_several = link.endswith("s") and isinstance(linked, list | tuple | torch.nn.ModuleList)
        for part in linked if linked is not None and is_several else [linked]:
            yield from _parts(part, seen)
    if isinstance(source, torch.nn.Sequential):
        for part in source:
            yield from _parts(part, seen)
