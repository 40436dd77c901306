"""Runs of Lightning's Trainer, the same in one process and on each rank of a job."""

import itertools
import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from loader_helpers import Faulty, Noisy, Resumable

from stoker import DataLoader, default_collate
from stoker.datasets import TarShards
from stoker.samplers import BucketBatchSampler

SIZE = 24
OPTIONS = {
    "num_workers": 1,
    "executor": "threads",
    "seed": 7,
    "fuse": False,
    "on_error": "replace",
    "max_errors": 3,
    "max_restarts": 2,
    "prefetch_factor": 3,
    "device": torch.device("cpu"),
}


class Recorder(lightning.LightningModule):
    def __init__(self, make_loader=None):
        super().__init__()
        self.layer, self.make_loader = torch.nn.Linear(1, 1), make_loader
        self.trained, self.validated = [], []

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch):
        self.trained.append((self.current_epoch, [field.tolist() for field in batch]))
        return self.layer(batch[0][:, None].float()).mean()

    def validation_step(self, batch):
        self.validated += batch.tolist()

    def predict_step(self, batch):
        return batch.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def ranks():
    return int(os.environ.get("WORLD_SIZE", 1))


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu",
        devices=ranks(),
        strategy="ddp" if ranks() > 1 else "auto",
        enable_checkpointing="callbacks" in options,
        **quiet,
        **options,
    )


def options_kept(folder):
    """Lightning rebuilds a loader from its attributes, or from its arguments if a hook has made it."""
    results = {}
    for distributed, in_hook in itertools.product([False, True], repeat=2):

        def make(distributed=distributed):
            return DataLoader(Noisy(SIZE), 4, shuffle=True, distributed=distributed, **OPTIONS)

        validation = DataLoader(Faulty(7, {2}), 2, on_error="skip", distributed=distributed and "exact")
        model, fit = Recorder(make), trainer(max_epochs=2, num_sanity_val_steps=0)
        if in_hook:
            model.val_dataloader = lambda validation=validation: validation
            fit.fit(model)
        else:
            fit.fit(model, make(), validation)
        used = fit.train_dataloader
        results[distributed, in_hook] = {
            "types": {type(used), type(fit.val_dataloaders)},
            "options": {name: getattr(used, name) for name in [*OPTIONS, "batch_size"]},
            "trained": model.trained,
            "validated": model.validated,
        }
    return results


def _weighted():
    return torch.utils.data.WeightedRandomSampler(range(1, SIZE + 1), SIZE, replacement=False)


RESUMED = {
    "shuffle": lambda _: DataLoader(Noisy(SIZE), 4, shuffle=True, seed=1, num_workers=1),
    "distributed": lambda _: DataLoader(Noisy(SIZE), 4, shuffle=True, seed=1, distributed=True),
    "weighted": lambda _: DataLoader(Noisy(SIZE), 4, sampler=_weighted(), seed=1),
    "bucketed": lambda _: DataLoader(
        Noisy(SIZE), batch_sampler=BucketBatchSampler([2] * SIZE, 8), seed=1, distributed=ranks() > 1
    ),
    "shards": lambda folder: DataLoader(TarShards(folder / "shards", 3, fields=["cls"]), 4, distributed=True),
    "unseeded stream": lambda _: DataLoader(
        Resumable(SIZE), 4, collate_fn=lambda pairs: default_collate(pairs)[:1], distributed=ranks() > 1
    ),
}


def resumed(folder):
    """From the middle of the first and second epoch, the first one's last batch, and its end."""
    results, epoch = {}, SIZE // 4 // ranks()
    for name, make in RESUMED.items():
        savers = [
            ModelCheckpoint(folder / name, "{step}", every_n_train_steps=1, save_top_k=-1),
            ModelCheckpoint(folder / name, "{epoch}", save_top_k=-1),
        ]
        whole, results[name] = Recorder(), []
        trainer(callbacks=savers, max_epochs=2).fit(whole, make(folder), DataLoader(range(4), 2))
        for file, step in [*((f"step={step}", step) for step in (1, epoch, epoch + 2)), ("epoch=0", epoch)]:
            # Between epochs, only a known length keeps Lightning from reading before it tells the epoch.
            limit = epoch if (name, file) == ("shards", "epoch=0") else None
            rest, path = Recorder(), folder / name / f"{file}.ckpt"
            trainer(max_epochs=2, limit_train_batches=limit).fit(
                rest, make(folder), DataLoader(range(4), 2), ckpt_path=path
            )
            results[name].append((rest.trained, whole.trained[step:]))
    return results


def unsized_stream(folder):
    """Lightning finds the end of each epoch by reading ahead."""
    model, loader = Recorder(), RESUMED["shards"](folder)
    trainer(max_epochs=2).fit(model, loader, DataLoader(range(4), 2))
    return model.trained


def predicted(folder):
    loaders = (DataLoader(range(7), 2, distributed=mode) for mode in (False, "exact"))
    return [trainer().predict(Recorder(), loader) for loader in loaders]


CHECKS = [options_kept, resumed, unsized_stream, predicted]
