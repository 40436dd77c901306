"""The one walk over a nested sample or batch. Callers differ in what they take for a leaf."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

#: Gives the parts of a node by key, or None for a leaf.
Children = Callable[[Any], Mapping[Any, Any] | None]


def children_of(node: Any) -> Mapping[Any, Any] | None:
    """The parts of a list, tuple, mapping or dataclass."""
    if isinstance(node, torch.Tensor | np.ndarray):
        return None
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    if isinstance(node, Mapping):
        return node
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def with_children(node: Any, children: dict[Any, Any]) -> Any:
    """A copy of `node` that holds other parts, or `node` itself if they are its own."""
    if all(children[key] is child for key, child in (children_of(node) or {}).items()):
        return node
    if isinstance(node, list | tuple):
        return type(node)(*children.values()) if hasattr(node, "_fields") else type(node)(children.values())
    if isinstance(node, Mapping) and not isinstance(node, MutableMapping):
        return children
    twin = copy.copy(node)
    for key, child in children.items():
        if isinstance(twin, MutableMapping):
            twin[key] = child
        else:
            object.__setattr__(twin, key, child)  # The dataclass may be frozen.
    return twin


def leaves_of(node: Any, children: Children = children_of) -> Iterator[Any]:
    if (parts := children(node)) is None:
        yield node
    else:
        for part in parts.values():
            yield from leaves_of(part, children)


def map_leaves(
    function: Callable[[Any], Any],
    node: Any,
    children: Children = children_of,
    rebuild: Callable[[Any, dict[Any, Any]], Any] = with_children,
    _above: tuple[int, ...] = (),
) -> Any:
    """Rebuild `node` from `function(leaf)`. A part that leads back to what holds it is left as it is."""
    if (parts := children(node)) is None:
        return function(node)
    if id(node) in _above:
        return node
    rules = (children, rebuild, (*_above, id(node)))
    return rebuild(node, {key: map_leaves(function, part, *rules) for key, part in parts.items()})
