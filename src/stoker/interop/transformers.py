"""Stoker's loader for the Hugging Face Trainer and its subclasses."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, ClassVar
from unittest import mock

import torch
import torch.utils.data

from stoker.base.extras import require, require_framework
from stoker.collate.default import default_collate
from stoker.datasets.indexed.mixed import MixedDataset
from stoker.datasets.indexed.nesting import leaves_of
from stoker.datasets.indexed.packed import PackedDataset
from stoker.datasets.indexed.tokens import TokenDataset
from stoker.engine import State
from stoker.interop.accelerate import PreparedLoader, adapt
from stoker.interop.torch_loader import arguments_of
from stoker.loader import DataLoader

__all__ = ["TrainerMixin"]

_VERSION = 1
# What the Trainer picks when it is given no collator. The first adds an attention mask.
_DEFAULT_COLLATORS = ("DataCollatorWithPadding", "default_data_collator")
_NO_STATE = (
    "{checkpoint} holds no position of Stoker's loader, so the epoch's first batches are counted off. That "
    "is exact if the checkpoint's run used Stoker with the same seed, and a dataset that has a length."
)
_OTHER_STEP = (
    "An optimizer step took {before} samples before the checkpoint, and takes {now} now. The loader goes on "
    "from the right sample, but the Trainer counts in steps, and may end this epoch early. Keep the product "
    "of the batch size, the ranks and the accumulation steps the same."
)


class TrainerMixin:
    """Makes a Trainer load with Stoker, and keep the loader's position in its checkpoints.

    Put it before the Trainer's class: `class MyTrainer(TrainerMixin, transformers.Trainer)`. That class still
    chooses the samplers and the collator.
    """

    #: Further arguments for every `stoker.DataLoader`, such as `{"on_error": "skip"}`.
    loader_options: ClassVar[Mapping[str, Any]] = {}

    args: Any
    accelerator: Any
    _train_loader: "_TrainerLoader | None" = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        require_framework("transformers")
        require_framework("accelerate")
        before = cls.__mro__[: cls.__mro__.index(TrainerMixin)]
        if any(base.__module__ == "transformers.trainer" for base in before):
            raise TypeError(f"TrainerMixin must come before the Trainer among the bases of {cls.__name__}.")

    def _inherited(self, name: str) -> Any:
        return getattr(super(), name)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        module = require("transformers.trainer", "transformers")
        # Up to 5.20 there is no such method, and Accelerate's function would swap in torch's loader.
        has_method = hasattr(module.Trainer, "get_resumed_dataloader")
        with (
            nullcontext()
            if has_method
            else mock.patch.object(module, "skip_first_batches", self.get_resumed_dataloader)
        ):
            return self._inherited("train")(*args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not self.args.auto_find_batch_size:
            # Before 5.0 a checkpoint's batch size overrules the arguments.
            self._train_batch_size = self.args.train_batch_size
        self._train_loader = self._with_stoker(self._inherited("get_train_dataloader"))
        return self._train_loader

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        loader = self._with_stoker(lambda: self._inherited("get_eval_dataloader")(*args, **kwargs))
        loader.set_epoch(0)  # The Trainer may keep it, and every evaluation must see the same samples.
        return loader

    def get_test_dataloader(self, *args: Any, **kwargs: Any) -> Any:
        return self._with_stoker(lambda: self._inherited("get_test_dataloader")(*args, **kwargs))

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        loader = self._train_loader
        assert loader is not None
        if not loader.is_restored:
            loader.skip_first_batches(num_batches)
        return dataloader

    def _with_stoker(self, make: Callable[[], Any]) -> "_TrainerLoader":
        """Let the Trainer make torch's loader, and swap that where it is handed to Accelerate."""
        with mock.patch.object(
            self.accelerator, "prepare_data_loader", lambda loader, *_, **__: self._swap(loader, True)
        ):
            return self._swap(make(), False)

    def _swap(self, loader: Any, shard: bool) -> "_TrainerLoader":
        """A loader that is not handed to Accelerate has its rank's share already."""
        if isinstance(loader, _TrainerLoader):
            return loader
        if isinstance(loader, PreparedLoader):
            return _TrainerLoader(loader._loader, self.accelerator.gradient_state)
        if type(loader) is torch.utils.data.DataLoader:
            shard = shard and not hasattr(loader.batch_sampler, "dp_size")  # That sampler shards by itself.
            loader = DataLoader(loader.dataset, **(self._options_like(loader) | dict(self.loader_options)))
        elif not isinstance(loader, DataLoader):
            raise TypeError(
                f"TrainerMixin replaces torch's DataLoader, but this Trainer makes a {type(loader).__name__}."
            )
        return _TrainerLoader(adapt(self.accelerator, loader, shard), self.accelerator.gradient_state)

    def _options_like(self, loader: Any) -> dict[str, Any]:
        options = arguments_of(loader)
        del options["generator"]
        options["seed"] = self.args.seed if self.args.data_seed is None else self.args.data_seed
        options["pin_memory"] = loader.pin_memory and self.accelerator.device.type not in ("cpu", "mps")
        options["collate_fn"] = _collator_of(loader)
        # The Trainer's own function only seeds, which `seed=` does, and would rule out worker threads.
        if _name_of(getattr(loader.worker_init_fn, "func", loader.worker_init_fn)) == "seed_worker":
            del options["worker_init_fn"]
        return options

    def _samples_a_step(self) -> int:
        return int(self._train_batch_size * self.args.world_size * self.args.gradient_accumulation_steps)

    def _state_file(self, folder: str, loader: "_TrainerLoader") -> str:
        """One rank's position serves all, where Stoker shards."""
        return os.path.join(
            folder, f"stoker_loader{'' if loader.distributed else f'_{self.args.process_index}'}.pt"
        )

    def _save_rng_state(self, output_dir: str) -> None:
        """The Trainer calls this on every rank, before the file that marks a checkpoint as whole."""
        self._inherited("_save_rng_state")(output_dir)
        if (loader := self._train_loader) is not None:
            state = {"version": _VERSION, "loader": loader.state_dict(), "step": self._samples_a_step()}
            if self.args.should_save or not loader.distributed:
                torch.save(state, self._state_file(output_dir, loader))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        self._inherited("_load_optimizer_and_scheduler")(checkpoint)
        if checkpoint is None or self.args.ignore_data_skip or (loader := self._train_loader) is None:
            return
        if not os.path.exists(path := self._state_file(checkpoint, loader)):
            warnings.warn(_NO_STATE.format(checkpoint=checkpoint), stacklevel=1)
            return
        state = torch.load(path, "cpu", weights_only=True)
        if state["version"] != _VERSION:
            raise ValueError(f"{path} has version {state['version']!r}, and this Stoker reads {_VERSION}.")
        if state["step"] != self._samples_a_step():
            warnings.warn(_OTHER_STEP.format(before=state["step"], now=self._samples_a_step()), stacklevel=1)
        loader.load_state_dict(state["loader"])


class _TrainerLoader(PreparedLoader):
    """Counts its epochs on from a checkpoint's. The Trainer counts a stream's from 0 again."""

    is_restored = False
    _restored_epoch: int | None = None
    _offset = 0

    def load_state_dict(self, state_dict: State) -> None:
        super().load_state_dict(state_dict)
        self.is_restored, self._restored_epoch = True, state_dict["epoch"]

    def set_epoch(self, epoch: int) -> None:
        if self._restored_epoch is not None:
            self._offset, self._restored_epoch = self._restored_epoch - epoch, None
        self._loader.set_epoch(epoch + self._offset)


def _name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _is_packed(dataset: Any) -> bool:
    if isinstance(dataset, MixedDataset):
        return all(map(_is_packed, dataset.datasets))
    if isinstance(dataset, TokenDataset):
        return dataset.eos_token_id is not None
    if isinstance(dataset, PackedDataset):
        return True
    return all(leaf is not dataset and _is_packed(leaf) for leaf in leaves_of(dataset))


def _collator_of(loader: Any) -> Any:
    """Packed rows need no padding, and under an attention mask their documents would see one another."""
    inner = getattr(loader.collate_fn, "data_collator", loader.collate_fn)
    return (
        default_collate
        if _name_of(inner) in _DEFAULT_COLLATORS and _is_packed(loader.dataset)
        else loader.collate_fn
    )
