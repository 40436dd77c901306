"""Read a pipeline: its steps in order, each with Stoker's own equivalent where there is one."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from stoker.base.snapshot import Snapshot
from stoker.compat.torch_modules import is_altered
from stoker.transforms.adoption import adopt
from stoker.transforms.base import is_stock
from stoker.transforms.containers import Chain, Container, Lambda


class Step(NamedTuple):
    original: Any
    #: Does the same with Stoker's code alone. None for a step that runs code of the user's.
    twin: Any

    @property
    def name(self) -> str:
        return str(getattr(self.original, "__name__", type(self.original).__name__))

    @property
    def why_unknown(self) -> str:
        """Why a step has no twin."""
        if isinstance(known(self.original), Container):
            return "holds a step that is not fused"
        if not type(self.original).__module__.startswith(("torchvision.", "stoker.")):
            return "is neither Stoker's code nor torchvision's"
        if type(self.original).__name__ == "Lambda":
            return "calls a function of yours"
        return (
            "has a hook or a patch" if is_altered(self.original) else "is not among the steps that are fused"
        )


def known(step: Any) -> Any:
    """The step if it is one of Stoker's, or Stoker's equivalent of torchvision's, or None."""
    return None if isinstance(step, Lambda) else step if is_stock(step) else adopt(step)


def flattened(transform: Any) -> Iterator[Step]:
    twin = known(transform)
    if isinstance(twin, Chain):
        for step in twin.transforms:
            yield from flattened(step)
    else:
        yield Step(transform, _with_known_steps(twin) if isinstance(twin, Container) else twin)


def watch_steps(snapshot: Snapshot, step: Any) -> None:
    """Notice any change to a transform or to those within it."""
    if (twin := known(step)) is None:
        return
    snapshot.watch_settings(step)
    if isinstance(twin, Container):
        if isinstance(twin.transforms, torch.nn.Module):
            snapshot.watch_settings(twin.transforms)
        for child in twin.transforms:
            watch_steps(snapshot, child)


def _with_known_steps(container: Container) -> Container | None:
    twins = []
    for child in container.transforms:
        steps = [step.twin for step in flattened(child)]
        if any(step is None for step in steps):
            return None
        twins.append(steps[0] if len(steps) == 1 else Chain(steps))
    container = copy.copy(container)
    vars(container)["transforms"] = twins  # Past nn.Module, which would insist on a ModuleList.
    return container
