"""The training pipeline in other loaders, each at the best of a few settings."""

import itertools
import math
import os
import random
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import data, photos
from benchmarks.epochs import Work, race
from benchmarks.job import Benchmark, Job, NotRun, Row, fastest
from benchmarks.photos import MEAN, SIDE, STD

AREA, ASPECT = (0.08, 1.0), (3 / 4, 4 / 3)
MEAN_LEVELS, STD_LEVELS = np.multiply(MEAN, 255), np.multiply(STD, 255)
ROW_SCALE, ROW_SHIFT = np.tile([1 / STD_LEVELS, -MEAN_LEVELS / STD_LEVELS], SIDE).astype(np.float32)


class Epochs:
    """A loader from a function that starts an epoch."""

    def __init__(self, start: Callable[[], Iterator[Any]]) -> None:
        self.start = start

    def __iter__(self) -> Iterator[Any]:
        return self.start()


class Endless:
    """A loader that prefetches across epochs. It is timed in full flow, and pays for no start or end."""

    def __init__(self, batches: Iterator[Any], steps: int) -> None:
        self.batches, self.steps = batches, steps

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.batches, self.steps)

    def lead_in(self) -> None:
        """Use up whatever was made before the clock starts."""
        deque(self, maxlen=0)


def _as_tensors(images: np.ndarray, labels: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """NHWC passes as channels-last NCHW, which spares the peer a transposition."""
    return torch.from_numpy(images).permute(0, 3, 1, 2), torch.as_tensor(labels)


def _samples(root: Path, work: Work) -> list[tuple[str, int]]:
    return list(zip(data.photo_files(root), work.labels.tolist(), strict=True))


def _normalise(images: Any, out: np.ndarray) -> np.ndarray:
    """An image at a time and a row at a stroke, which stays in the cache and vectorises."""
    for image, rows in zip(images, out.reshape(len(out), SIDE, -1), strict=True):
        np.multiply(image.reshape(SIDE, -1), ROW_SCALE, out=rows)
        rows += ROW_SHIFT
    return out


def _random_crop(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    for _ in range(10):
        area = height * width * random.uniform(*AREA)
        aspect = math.exp(random.uniform(*map(math.log, ASPECT)))
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return image[top : top + rows, left : left + columns]
    return image


def _load_with_opencv(samples: list[tuple[str, int]]) -> tuple[np.ndarray, np.ndarray]:
    """A whole batch, written straight into place with no stacking."""
    import cv2

    def load(path: str) -> np.ndarray:
        image = cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        image = cv2.resize(_random_crop(image), (SIDE, SIDE))
        return cv2.flip(image, 1) if random.random() < 0.5 else image

    cv2.setNumThreads(0)  # The loader's own threads already fill the cores.
    paths, labels = zip(*samples, strict=True)
    return _normalise(map(load, paths), np.empty((len(paths), SIDE, SIDE, 3), np.float32)), np.array(labels)


def dali_loader(root: Path, work: Work, threads: int) -> Endless:
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=work.shape[0], num_threads=threads, device_id=None)
    def graph() -> Any:
        files, labels = fn.readers.file(
            files=data.photo_files(root), labels=work.labels.tolist(), shuffle_after_epoch=True
        )
        crops = fn.decoders.image_random_crop(files, random_area=AREA, random_aspect_ratio=ASPECT)
        images = fn.crop_mirror_normalize(
            fn.resize(crops, size=(SIDE, SIDE)),
            mirror=fn.random.coin_flip(),
            mean=MEAN_LEVELS.tolist(),
            std=STD_LEVELS.tolist(),
        )
        return images, labels

    def batches() -> Iterator[Any]:
        pipeline = graph()
        while True:
            images, labels = pipeline.run()
            yield torch.from_numpy(np.asarray(images.as_tensor())), torch.from_numpy(labels.as_array()[:, 0])

    return Endless(batches(), work.steps)


def grain_loader(root: Path, work: Work, threads: int, processes: int = 0) -> Endless:
    os.environ["ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY"] = "false"
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    batches = grain.MapDataset.source(_samples(root, work)).shuffle(seed=0).repeat()
    batches = batches.batch(work.shape[0], batch_fn=list).map(_load_with_opencv)
    stream = batches.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=2 * threads))
    if processes:
        stream = stream.mp_prefetch(grain.MultiprocessingOptions(processes, per_worker_buffer_size=2))
    return Endless(itertools.starmap(_as_tensors, stream), work.steps)


def mlx_loader(root: Path, work: Work, threads: int) -> Epochs:
    import mlx.data

    files = mlx.data.buffer_from_vector([{"image": p.encode(), "label": y} for p, y in _samples(root, work)])

    def normalise(images: np.ndarray) -> np.ndarray:
        return _normalise(images, np.empty(images.shape, np.float32))

    def epoch() -> Iterator[Any]:
        images = files.shuffle().load_image("image").image_random_area_crop("image", AREA, ASPECT)
        images = images.image_resize("image", SIDE, SIDE).image_random_h_flip("image", 0.5)
        batches = images.batch(work.shape[0]).key_transform("image", normalise)
        for batch in batches.ordered_prefetch(2 * threads, threads):
            yield _as_tensors(batch["image"], batch["label"])

    return Epochs(epoch)


def spdl_loader(root: Path, work: Work, threads: int) -> Epochs:
    from spdl.pipeline import PipelineBuilder

    samples = _samples(root, work)

    def epoch() -> Iterator[Any]:
        source = PipelineBuilder().add_source(random.sample(samples, len(samples))).aggregate(work.shape[0])
        pipeline = source.pipe(_load_with_opencv, concurrency=threads).add_sink(4).build(num_threads=threads)
        with pipeline.auto_stop():
            yield from itertools.starmap(_as_tensors, pipeline)

    return Epochs(epoch)


def ffcv_loader(root: Path, work: Work, threads: int) -> Epochs:
    import ffcv
    import torchvision
    from ffcv.fields import IntField, RGBImageField, decoders
    from ffcv.transforms import NormalizeImage, RandomHorizontalFlip

    path = root.with_suffix(".beton")
    if not path.exists():
        fields = {"image": RGBImageField(write_mode="jpg", jpeg_quality=90), "label": IntField()}
        ffcv.DatasetWriter(str(path), fields, num_workers=2).from_indexed_dataset(
            torchvision.datasets.ImageFolder(root)
        )
    image_steps = [
        decoders.RandomResizedCropRGBImageDecoder((SIDE, SIDE)),
        RandomHorizontalFlip(),
        NormalizeImage(MEAN_LEVELS, STD_LEVELS, np.float32),
    ]
    pipelines = {"image": image_steps, "label": [decoders.IntDecoder()]}
    order = ffcv.loader.OrderOption.RANDOM
    loader = ffcv.Loader(str(path), work.shape[0], threads, order=order, pipelines=pipelines)
    return Epochs(lambda: (_as_tensors(images, labels[:, 0]) for images, labels in loader))


def _peer(name: str, modules: str, build: Any, target: float, *settings: dict[str, int]) -> Benchmark:
    def benchmark(job: Job) -> Iterator[Row]:
        for module in modules.split():
            if not (find_spec(module.partition(".")[0]) and find_spec(module)):
                raise NotRun(f"{module} is not installed")
        root, work = photos.lay_out(job)
        loaders = {}
        for setting in settings:
            words = ", ".join(f"{key}={value}" for key, value in setting.items())
            loaders[f"{name} ({words})"] = partial(build, root, work, **setting)
        rates = race({**loaders, "Stoker": lambda: photos.our_loader(root, work)}, work, job.rounds)
        ours, best = rates.pop("Stoker"), fastest(rates)
        yield Row(f"Photos, against {name}", ours, rates[best], target, best, headline=False)

    benchmark.__doc__ = f"The training pipeline against {name}."
    return benchmark


_THREADS = {"threads": 2}, {"threads": 4}
PEERS = {
    "dali": _peer("DALI", "nvidia.dali", dali_loader, 2.5, *_THREADS),
    "grain": _peer("Grain", "grain cv2", grain_loader, 2.5, *_THREADS, {"threads": 1, "processes": 2}),
    "mlx": _peer("mlx-data", "mlx.data", mlx_loader, 2.5, *_THREADS),
    "spdl": _peer("SPDL", "spdl cv2", spdl_loader, 2.5, *_THREADS),
    "ffcv": _peer("FFCV", "ffcv", ffcv_loader, 2.5, {"threads": 2}),
}
