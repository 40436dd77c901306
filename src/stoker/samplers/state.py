"""What a sampler carries from one epoch to the next: its generators, and the state that it keeps itself."""

import copy
import random
from typing import Any

from stoker.base.attributes import parts
from stoker.base.generators import GENERATOR_TYPES
from stoker.base.states import generator_state, set_generator_state
from stoker.base.streams import is_stateful
from stoker.samplers.stand_ins import inner_samplers


def _generators(sampler: Any) -> dict[str, Any]:
    """The generators that a sampler, or one that it wraps, holds itself and not through the dataset."""
    return {
        path: generator
        for depth, link in enumerate(inner_samplers(sampler))
        for path, generator in parts(str(depth), link)
        if isinstance(generator, GENERATOR_TYPES) and not isinstance(generator, random.SystemRandom)
    }


def sampler_state(sampler: Any) -> dict[str, Any]:
    generators = {path: generator_state(found) for path, found in _generators(sampler).items()}
    own = {"own": copy.deepcopy(sampler.state_dict())} if is_stateful(sampler) else {}
    return {"generators": generators, **own}


def restore_sampler(sampler: Any, state: dict[str, Any]) -> None:
    for path, generator in _generators(sampler).items():
        if path in state["generators"]:
            set_generator_state(generator, state["generators"][path])
    if "own" in state:
        sampler.load_state_dict(copy.deepcopy(state["own"]))
