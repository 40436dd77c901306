"""Training, where the loader shares the machine with a model."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import torch
import torchvision

from benchmarks import photos
from benchmarks.epochs import Work, WrongBatches
from benchmarks.job import Job, NotRun, Row
from benchmarks.turns import take_turns


def trainer(loader: Any, work: Work, model: torch.nn.Module, device: torch.device) -> Callable[[], float]:
    """A function that trains for an epoch in mixed precision, and returns its samples a second."""
    model.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def measure() -> float:
        seen = []
        started = perf_counter()
        for batch in loader:
            images, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
            with torch.autocast(device.type, torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            seen.append(labels)
        delivered = torch.cat(seen).tolist()  # Waits for the device.
        seconds = perf_counter() - started
        if sorted(delivered) != sorted(work.labels) or images.shape != work.shape or not loss.isfinite():
            raise WrongBatches(
                "The epoch's labels or shapes are not the dataset's, or the loss is not finite."
            )
        return len(delivered) / seconds

    return measure


def resnet(job: Job) -> Iterator[Row]:
    """ResNet-50 training on a GPU, fed by two workers."""
    if not torch.cuda.device_count():  # Unlike is_available(), this leaves CUDA usable after a fork.
        raise NotRun("there is no CUDA GPU")
    root, work = photos.lay_out(job)
    device = torch.device("cuda")

    def side(build: Any, **options: Any) -> Callable[[], Callable[[], float]]:
        return lambda: trainer(build(root, work, **options), work, torchvision.models.resnet50(), device)

    sides = {
        "Stoker": side(photos.our_loader, device=device),
        "torch": side(photos.torch_loader, pin_memory=True),
    }
    yield Row("ResNet-50 training on a GPU", *take_turns(sides, job.rounds).values())
