"""The state that a user's stream or sampler keeps for itself.

By torchdata's convention the object, or its iterator, has `state_dict` and `load_state_dict`.
"""

import copy
import random
from collections.abc import Iterable, Iterator
from typing import Any

from stoker.base.attributes import parts
from stoker.base.generators import GENERATOR_TYPES
from stoker.engine import seeding
from stoker.engine.batching import inner_samplers
from stoker.engine.task import State


def is_stateful(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def state_of(source: Any, iterator: Any) -> dict[str, Any]:
    holders = {"source": source, "iterator": None if iterator is source else iterator}
    return {role: holder.state_dict() for role, holder in holders.items() if is_stateful(holder)}


def open_at(source: Iterable[Any], state: Any) -> Iterator[Any]:
    """Iterate from where `state_of` was taken, or from the start if there is no state."""
    state = copy.deepcopy(state or {})
    holder: Any = source
    if "source" in state:
        holder.load_state_dict(state["source"])
    iterator = holder = iter(source)
    if "iterator" in state:
        holder.load_state_dict(state["iterator"])
    return iterator


def _generators(sampler: Any) -> dict[str, Any]:
    """The generators that a sampler, or one that it wraps, holds itself and not through the dataset."""
    return {
        path: generator
        for depth, link in enumerate(inner_samplers(sampler))
        for path, generator in parts(str(depth), link)
        if isinstance(generator, GENERATOR_TYPES) and not isinstance(generator, random.SystemRandom)
    }


def sampler_state(sampler: Any) -> State:
    """What a sampler carries from one epoch to the next."""
    generators = {path: seeding.generator_state(found) for path, found in _generators(sampler).items()}
    own = {"own": copy.deepcopy(sampler.state_dict())} if is_stateful(sampler) else {}
    return {"generators": generators, **own}


def restore_sampler(sampler: Any, state: State) -> None:
    for path, generator in _generators(sampler).items():
        if path in state["generators"]:
            seeding.set_generator_state(generator, state["generators"][path])
    if "own" in state:
        sampler.load_state_dict(copy.deepcopy(state["own"]))
