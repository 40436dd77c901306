"""The training pipeline on a Ray cluster of two nodes: the trainer's, and one with two CPUs for workers."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision.transforms as T
from PIL import Image

from benchmarks import data, photos
from benchmarks.epochs import Work, check_alike, time_epoch
from benchmarks.job import Job, NotRun, Row, fastest
from benchmarks.remote.ray_cluster import processes_of, ray_cluster
from benchmarks.turns import take_turns


class _RayData:
    """Shuffles the paths, which is all that needs shuffling, and loads a batch in each task."""

    def __init__(self, root: Path, work: Work, as_bytes: bool) -> None:
        import ray.data

        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        self._items = [
            {"path": path, "label": label}
            for path, label in zip(data.photo_files(root), work.labels, strict=True)
        ]
        self._work, self._as_bytes = work, as_bytes

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        import pyarrow as pa
        import ray.data

        crop = [T.RandomResizedCrop(photos.SIDE), T.RandomHorizontalFlip(), T.PILToTensor()]
        transform = T.Compose(crop) if self._as_bytes else photos.training(T)

        def load(batch: dict[str, Any]) -> dict[str, Any]:
            torch.set_num_threads(1)
            images = [transform(Image.open(path).convert("RGB")) for path in batch["path"]]
            return {"image": torch.stack(images).numpy(), "label": batch["label"]}

        size, order = self._work.shape[0], np.random.default_rng().permutation(len(self._items))
        blocks = [pa.Table.from_pylist([self._items[n] for n in part]) for part in order.reshape(-1, size)]
        dataset = ray.data.from_arrow(blocks).map_batches(load, batch_size=size)
        mean, std = (torch.tensor(values)[:, None, None] * 255 for values in (photos.MEAN, photos.STD))
        for batch in dataset.iter_torch_batches(batch_size=size, prefetch_batches=2, device="cpu"):
            images = batch["image"]
            yield images.float().sub_(mean).div_(std) if self._as_bytes else images, batch["label"]


def _on_a_cluster(run: Callable[[list[Any]], Any]) -> Any:
    """In a process of its own, since Ray leaves threads behind, and other benchmarks fork."""
    if not (find_spec("ray") and find_spec("pandas") and find_spec("pyarrow")):
        raise NotRun("ray[data] is not installed")

    def measure() -> Any:
        with ray_cluster(0, photos.WORKERS, store_bytes=1 << 31) as nodes:
            import ray

            ray.init(address="auto", logging_level=logging.ERROR)
            return run(nodes)

    return take_turns({"Ray": lambda: measure}, 1, warm_up=False)["Ray"][0]


def ray_data(job: Job) -> Iterator[Row]:
    """The training pipeline with executor="ray", against the faster of two ways to write it for Ray Data."""
    root, work = photos.lay_out(job)

    def run(_: list[Any]) -> dict[str, list[float]]:
        with photos.our_loader(root, work, executor="ray") as ours:
            loaders = {
                "Stoker": ours,
                "uint8": _RayData(root, work, True),
                "float": _RayData(root, work, False),
            }
            epochs: dict[str, list[Any]] = {name: [] for name in loaders}
            for turn in range(1 + job.rounds):
                for name in list(loaders)[:: (-1) ** turn]:
                    epochs[name].append(time_epoch(loaders[name], work))
        check_alike(epochs)
        return {name: [epoch.rate for epoch in runs[1:]] for name, runs in epochs.items()}

    rates = _on_a_cluster(run)
    ours = rates.pop("Stoker")
    yield Row(
        "Ray, photos on 2 workers of another node", ours, rates[fastest(rates)], 2, "Ray Data", headline=False
    )


def ray_cost(job: Job) -> Iterator[Row]:
    """CPU time for a batch on the trainer's node, and in a worker. The ratio is the workers for one core."""
    root, work = photos.lay_out(job)

    def costs(nodes: list[Any], device: str | None) -> tuple[list[float], list[float]]:
        # The node's own raylet receives the batches from the network.
        receiving = [process for process in processes_of(nodes[0]) if process.name() == "raylet"]
        with photos.our_loader(root, work, executor="ray", device=device) as loader:
            list(map(len, loader))
            actors = [
                process for process in processes_of(nodes[1]) if process.name().startswith("ray::Actor")
            ]

            def clocks() -> np.ndarray:
                node, workers = (sum(sum(p.cpu_times()[:2]) for p in group) for group in (receiving, actors))
                return np.array([time.process_time() + node, workers]) * 1000

            spent = []
            for _ in range(job.rounds):
                before, steps = clocks(), sum(1 for _ in loader)
                spent.append((clocks() - before) / steps)
        trainer, worker = np.transpose(spent).tolist()
        return trainer, worker

    # A batch for the "meta" device stays uint8 as one for a GPU does, but is neither pinned nor copied.
    devices = {"finished on the CPU": None, "left to a device": "meta"}
    results = _on_a_cluster(lambda nodes: list(map(partial(costs, nodes), devices.values())))
    for name, (trainer, worker) in zip(devices, results, strict=True):
        yield Row(
            f"Ray, trainer's CPU time a batch, {name}", trainer, worker, None, "a worker's", "ms", False
        )
