"""Datasets are recognised by the `__getitem__` that really runs, not by their ancestry."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from stoker.base.fusion import Fusion
from stoker.compat.definitions import defined_as
from stoker.fastpaths.gather import gather, is_column
from stoker.fastpaths.layouts import Columns, Layout, unfused
from stoker.fastpaths.setup import Setup


class Kind(NamedTuple):
    """What can be said of every dataset that has a certain `__getitem__`."""

    layout: Callable[[Any], Layout]
    path: Callable[[Any, Any], str | None] = lambda dataset, index: None


#: Each level costs several frames of the stack, when it is recognised and when it is read.
MAX_DEPTH = 32

_depth = ContextVar("depth", default=0)
_KINDS: dict[str, Kind] = {}
#: Collects the datasets that `layout_of` recognises, however deep within one another.
_setup: ContextVar[Setup | None] = ContextVar("setup", default=None)


def register(class_name: str, kind: Kind) -> None:
    """Describe the `__getitem__` of a class, which is named in full and need not be imported."""
    _KINDS[f"{class_name}.__getitem__"] = kind


def recognise(dataset: Any) -> tuple[Layout, Setup]:
    """The layout, and what it depends on."""
    token = _setup.set(setup := Setup())
    try:
        return layout_of(dataset), setup
    finally:
        _setup.reset(token)


def layout_of(dataset: Any) -> Layout:
    if is_column(dataset):
        return Columns(functools.partial(gather, dataset))
    if (depth := _depth.get()) == MAX_DEPTH:
        return unfused(f"Datasets more than {MAX_DEPTH} deep within one another are read sample by sample.")
    kind, token = kind_of(dataset), _depth.set(depth + 1)
    try:
        return kind.layout(dataset) if isinstance(kind, Kind) else kind
    finally:
        _depth.reset(token)


def kind_of(dataset: Any) -> Kind | Fusion:
    """What is known of the dataset, or why nothing is."""
    cls = type(dataset)
    name = defined_as(getattr(cls, "__getitem__", None))
    if (kind := _KINDS.get(name)) is None:
        return unfused(f"{cls.__name__} has a `__getitem__` of its own, which is called for each sample.")
    attributes = getattr(dataset, "__dict__", ())
    if "__getitem__" in attributes or "__getitems__" in attributes:
        return unfused(f"This {cls.__name__} has had its `__getitem__` or `__getitems__` replaced.")
    read_many = getattr(cls, "__getitems__", None)
    if read_many is not None and not _is_original(read_many, name):
        return unfused(f"{cls.__name__} has a `__getitems__` of its own, which is called for each batch.")
    if setup := _setup.get():
        setup.add(dataset)
    return kind


def _is_original(read_many: Any, read_one: str) -> bool:
    name = defined_as(read_many)
    return name.startswith("stoker.") or name == read_one.replace("__getitem__", "__getitems__")


def path_of(dataset: Any, index: Any) -> str | None:
    """The file behind a sample, or None where that is not known. It never raises."""
    try:
        # A subclass that adds to `__getitem__` nearly always reads the same file.
        for cls in type(dataset).__mro__:
            if kind := _KINDS.get(defined_as(vars(cls).get("__getitem__"))):
                return kind.path(dataset, index)
    except Exception:  # The caller is reporting another error, which matters more.
        pass
    return None
