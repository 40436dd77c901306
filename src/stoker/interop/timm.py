"""timm's `create_loader`, with Stoker's loader inside."""

import inspect
from typing import Any

import torch.utils.data

from stoker.base.extras import require, require_framework
from stoker.interop.torch_loader import arguments_of
from stoker.loader import DataLoader

__all__ = ["create_loader"]


def create_loader(*args: Any, **kwargs: Any) -> Any:
    """Takes the arguments of `timm.data.create_loader`, and those of `stoker.DataLoader` that it lacks.

    With timm's prefetcher, which is its default, Stoker's loader is the result's attribute `loader`.
    """
    require_framework("timm")
    create = require("timm.data", "timm").create_loader
    theirs = inspect.signature(create)
    only_ours = inspect.signature(DataLoader).parameters.keys() - theirs.parameters.keys()
    ours = {name: kwargs.pop(name) for name in only_ours & kwargs.keys()}
    arguments = theirs.bind(*args, **kwargs).arguments
    keeps_workers = arguments.pop("use_multi_epochs_loader", False)

    made = create(**arguments)
    is_bare = isinstance(made, torch.utils.data.DataLoader)
    built = made if is_bare else made.loader
    if keeps_workers and built.num_workers:
        ours["persistent_workers"] = True
    loader = DataLoader(built.dataset, **arguments_of(built) | ours)
    if is_bare:
        return loader
    made.loader = loader
    return made
