"""Time an epoch, and check that it held what it should."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.turns import Side, take_turns

PROBED_BATCHES = 12
PROBED_VALUES = 1021  # A prime, so that the probes do not line up with rows or channels.
#: By how many standard deviations two sides' means, or their deviations, may differ.
TOLERANCE = 0.15
#: Seconds. An epoch that is over sooner is repeated, or one hiccup would decide the figure.
SHORTEST_TURN = 0.2

Loader = Iterable[Sequence[torch.Tensor]]


class WrongBatches(Exception):
    """A side delivered something other than the work that it was timed for."""


@dataclass(frozen=True)
class Work:
    """An epoch of whole batches, each with float32 inputs first and labels last."""

    labels: np.ndarray
    shape: tuple[int, ...]

    @property
    def steps(self) -> int:
        return len(self.labels) // self.shape[0]


class Epoch(NamedTuple):
    rate: float
    mean: float
    std: float


def time_epoch(loader: Loader, work: Work) -> Epoch:
    """The loop only takes notes, about two microseconds a batch. They are judged after the clock stops."""
    shape, every = work.shape, max(1, work.steps // PROBED_BATCHES)
    stride = math.prod(shape) // PROBED_VALUES | 1
    labels, probes = [], []
    started = perf_counter()
    for step, batch in enumerate(loader):
        inputs = batch[0]
        if inputs.shape != shape or inputs.dtype is not torch.float32:
            raise WrongBatches(f"Batch {step} is {inputs.dtype} {tuple(inputs.shape)}, not float32 {shape}.")
        labels.append(batch[-1].numpy().copy())
        if step % every == 0:
            probes.append(inputs.numpy().flat[::stride])
    seconds = perf_counter() - started

    if len(labels) != work.steps:
        raise WrongBatches(f"The epoch has {len(labels)} batches, not {work.steps}.")
    seen = np.concatenate(labels)
    if not np.array_equal(np.sort(seen), np.sort(work.labels)):
        raise WrongBatches("The epoch's labels are not the dataset's: samples were lost or repeated.")
    if np.array_equal(seen, work.labels):
        raise WrongBatches("The epoch is not shuffled.")
    values = np.concatenate(probes)
    return Epoch(len(seen) / seconds, float(values.mean()), float(values.std()))


def check_alike(epochs: Mapping[str, Sequence[Epoch]]) -> None:
    """Hold each side's values to the last side's, which shows a step left out or a buffer left unfilled."""
    moments = {
        name: (fmean(e.mean for e in runs), fmean(e.std for e in runs)) for name, runs in epochs.items()
    }
    *others, reference = moments
    for name in others:
        if not np.allclose(moments[name], moments[reference], rtol=0, atol=TOLERANCE * moments[reference][1]):
            raise WrongBatches(
                f"Mean and deviation are {moments[name]} under {name}, "
                f"but {moments[reference]} under {reference}."
            )


def race(loaders: Mapping[str, Callable[[], Any]], work: Work, rounds: int) -> dict[str, list[float]]:
    """Samples a second of each loader in each round. The last loader is the reference for the values."""

    def side(build: Callable[[], Any]) -> Side:
        def set_up() -> Callable[[], Epoch]:
            loader = build()
            lead_in = getattr(loader, "lead_in", lambda: None)

            def measure() -> Epoch:
                epochs, until = [], perf_counter() + SHORTEST_TURN
                while not epochs or perf_counter() < until:
                    lead_in()
                    epochs.append(time_epoch(loader, work))
                rates, means, stds = zip(*epochs, strict=True)
                return Epoch(harmonic_mean(rates), fmean(means), fmean(stds))

            return measure

        return set_up

    epochs = take_turns({name: side(build) for name, build in loaders.items()}, rounds)
    check_alike(epochs)
    return {name: [epoch.rate for epoch in runs] for name, runs in epochs.items()}


def shuffled(library: Any, dataset: Any, batch_size: int, workers: int, **options: Any) -> Any:
    """The same settings for the `DataLoader` of either `stoker` or `torch.utils.data`."""
    return library.DataLoader(
        dataset, batch_size, shuffle=True, num_workers=workers, persistent_workers=workers > 0, **options
    )
