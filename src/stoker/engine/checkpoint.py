"""The stored form of a loader's progress, and the checks that it fits the loader it is given to."""

from collections.abc import Mapping, Sequence
from typing import Any

from stoker.engine.batching import Batching, length_of, own_ranks
from stoker.engine.draws import find_draw
from stoker.engine.task import State

VERSION = 1

_KEYS = {"version", "layout", "seed", "epoch", "sampler", "progress"}
# These differ between epochs or ranks of one and the same loader.
_PASSING = {"epoch", "rank"}


def index_layout(dataset: Any, batching: Batching) -> State:
    source = batching.source
    batch_sizes = {
        "index": batching.units_a_batch,
        "batch": getattr(source, "batch_size", None),
        "single": None,
    }
    layout = {
        "dataset kind": "map-style",
        "dataset size": length_of(dataset),
        "batch_size": batch_sizes[batching.unit],
        "drop_last": batching.drop_last,
        "sampler (or shuffle)": type(source).__name__,
    }
    if own := own_ranks(source):
        layout["sampler's number of ranks"] = own.size
    # Another sampler's length and attributes may well change from epoch to epoch.
    if find_draw(batching) or isinstance(source, Sequence):
        settings = getattr(source, "__dict__", {}).items()
        layout |= {
            f"sampler.{name}": value
            for name, value in settings
            if type(value) in (bool, int, float, str) and name not in _PASSING and not name.startswith("_")
        }
        layout["sampler length"] = len(source)
    return layout


def stream_layout(dataset: Any, batch_size: int | None, drop_last: bool) -> State:
    size = length_of(dataset)
    return {
        "dataset kind": "iterable",
        "dataset size": size,
        "batch_size": batch_size,
        "drop_last": drop_last,
    }


def check(state: Any, layout: State) -> None:
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError("This is not a checkpoint from stoker.DataLoader.state_dict(): it has no 'version'.")
    if state["version"] != VERSION:
        raise ValueError(f"The checkpoint has version {state['version']!r}, and this Stoker reads {VERSION}.")
    if missing := _KEYS - state.keys():
        raise ValueError(f"The checkpoint is incomplete: it lacks {sorted(missing)}.")
    check_layout(state["layout"], layout)


def check_layout(saved: State, layout: State) -> None:
    differences = [
        f"{name} is {layout[name]!r} here and {saved[name]!r} in the checkpoint"
        for name in layout
        if name in saved and saved[name] != layout[name]
    ]
    if differences:
        raise ValueError(f"The checkpoint is of another loader: {'; '.join(differences)}.")
