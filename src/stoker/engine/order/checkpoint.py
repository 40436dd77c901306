"""The stored form of a loader's position, and the checks that it fits the loader it is given to.

version, layout, seed, epoch
sampler      between epochs: the sampler's generators and own state
progress     None between epochs, or else "listener epoch" and:
  map-style  "order seed", "position", "ahead" (batches that came early), "order" (see sampler_order.py)
  stream     "placement", and "ranks": each rank's "worker seed" and "streams", one for each worker, with
             "step", "ended" and "state". Without a state there, the stream is replayed: from its
             "snapshot" if it has one, or else from its start.
"""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from stoker.engine.config import Config, Job, State
from stoker.engine.order.batching import Batching, length_of, own_ranks
from stoker.engine.task import Snapshot, StreamPosition

VERSION = 1

_KEYS = ("version", "layout", "seed", "epoch", "sampler", "progress")
# These differ between epochs or ranks of one and the same loader.
_PASSING = {"epoch", "rank"}

Readers = dict[tuple[int, int], StreamPosition]


def save(config: Config, **fields: Any) -> State:
    return {"version": VERSION, "layout": _layout(config), **fields}


def _layout(config: Config) -> State:
    """The dataset size, sampler and batch size, which a checkpoint must match."""
    job, size = config.job, length_of(config.job.dataset)
    if job.is_stream:
        batches = {"batch_size": job.batch_size, "drop_last": job.drop_last}
        return {"dataset kind": "iterable", "dataset size": size, **batches}
    batching = Batching.of(config)
    source = batching.source
    batch_sizes = {"index": batching.units_a_batch, "batch": getattr(source, "batch_size", None)}
    layout = {
        "dataset kind": "map-style",
        "dataset size": size,
        "batch_size": batch_sizes.get(batching.unit),
        "drop_last": batching.drop_last,
        "sampler (or shuffle)": type(source).__name__,
    }
    if own := own_ranks(source):
        layout["sampler's number of ranks"] = own.size
    # Another sampler's length and attributes may well change from epoch to epoch.
    if batching.draw() or isinstance(source, Sequence):
        layout |= {
            f"sampler.{name}": value
            for name, value in getattr(source, "__dict__", {}).items()
            if type(value) in (bool, int, float, str) and name not in _PASSING and not name.startswith("_")
        }
        layout["sampler length"] = len(source)
    return layout


def _placement(job: Job) -> State:
    """What must stay the same within an epoch of a stream, each part of which one worker reads."""
    return {"num_workers": job.num_workers, "world size": job.world_size}


def checked(state: Any, config: Config) -> State:
    """A copy of the checkpoint. Raises unless this rank can continue it."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError("This is not a checkpoint from stoker.DataLoader.state_dict(): it has no 'version'.")
    if state["version"] != VERSION:
        raise ValueError(f"The checkpoint has version {state['version']!r}, and this Stoker reads {VERSION}.")
    if missing := _KEYS - state.keys():
        raise ValueError(f"The checkpoint is incomplete: it lacks {sorted(missing)}.")
    own: State = copied(dict(state))
    job, progress, layout = config.job, own["progress"], _layout(config)
    # A position counts samples, so it serves any batch size. Batches that came early count by their own.
    counts_samples = not job.is_stream and Batching.of(config).unit == "index"
    if counts_samples and own["layout"].get("batch_size") and not (progress and progress.get("ahead")):
        del layout["batch_size"]
    _check_same(own["layout"], layout)
    if progress and job.is_stream:
        _check_same(progress["placement"], _placement(job))
        ranks = progress["ranks"]
        has_begun = any(stream["step"] for rank in ranks.values() for stream in rank["streams"])
        if has_begun and str(job.rank) not in ranks:
            raise ValueError(
                f"The checkpoint holds nothing of rank {job.rank}'s stream. Save one on each "
                "rank, or use distributed=True, with which any rank's checkpoint serves all."
            )
    elif progress and progress["ahead"] and (batching := Batching.of(config)).ranks.size > 1:
        # Version 0.1.0 also listed a last step that had no batch for its rank.
        leaves_last_step = batching.drop_last or batching.distributed == "exact"
        if len(progress["ahead"]) > 1 or not leaves_last_step or "digest" in progress["order"]:
            raise ValueError(
                "The checkpoint is of one process with in_order=False, which ranks cannot share."
            )
        progress["ahead"] = []
    return own


def copied(state: Any) -> Any:
    """Far quicker than `deepcopy` on a long list of indices."""
    return pickle.loads(pickle.dumps(state))


def _check_same(saved: State, here: State) -> None:
    differences = [
        f"{name} is {here[name]!r} here and {saved[name]!r} in the checkpoint"
        for name in here
        if name in saved and saved[name] != here[name]
    ]
    if differences:
        raise ValueError(f"The checkpoint is of another loader: {'; '.join(differences)}.")


def save_readers(job: Job, positions: Readers, worker_seeds: Mapping[int, int | None]) -> State:
    ranks: State = {}
    for (rank, _), (step, ended, snapshot, digest, raised) in sorted(positions.items()):
        stream: State = {"step": step, "ended": ended, "state": None, "raised": raised}
        if snapshot and not ended:
            state = snapshot.state and pickle.loads(snapshot.state)
            if snapshot.step == step:
                stream["state"] = state
            else:
                stream |= {"snapshot": [snapshot.step, state, snapshot.generators], "digest": digest}
        ranks.setdefault(str(rank), {"worker seed": worker_seeds.get(rank), "streams": []})
        ranks[str(rank)]["streams"].append(stream)
    return {"placement": _placement(job), "ranks": ranks}


def load_readers(progress: State) -> tuple[Readers, dict[int, int | None]]:
    positions, ranks = {}, progress.get("ranks", {})
    for rank, saved in ranks.items():
        for worker, stream in enumerate(saved["streams"]):
            own = (stream["step"] if stream["state"] else 0, stream["state"], None)
            step, state, generators = stream.get("snapshot", own)
            snapshot = Snapshot(step, state and pickle.dumps(state), generators)
            checks = stream.get("digest"), stream.get("raised", 0)
            positions[int(rank), worker] = StreamPosition(stream["step"], stream["ended"], snapshot, *checks)
    return positions, {int(rank): saved["worker seed"] for rank, saved in ranks.items()}
