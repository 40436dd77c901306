"""Runs under Accelerate and the Hugging Face Trainer, the same in one process and on each rank of a job."""

import itertools
import runpy
from pathlib import Path

import accelerate
import datasets.distributed
import torch
from loader_helpers import Faulty, Noisy
from rank_helpers import lists

import stoker
from stoker import DataLoader
from stoker.datasets import TarShards

SIZE = 19
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "hugging_face_trainer.py"


def prepared(loader, **options):
    accelerator = accelerate.Accelerator(cpu=True, **options)
    return accelerator, accelerator.prepare(stoker.interop.accelerate.prepare(accelerator, loader))


def whole(batches):
    return [[field.tolist() for field in batch] for batch in batches]


def sharded(folder):
    _, loader = prepared(DataLoader(Faulty(SIZE, {3}), 2, shuffle=True, on_error="skip", num_workers=1))
    return lists(loader), lists(loader), [error.index for error in loader.errors]


def follows_set_seed(folder):
    orders = []
    for seed in (1, 1, 2):
        accelerate.utils.set_seed(seed, device_specific=True)
        orders.append(lists(prepared(DataLoader(range(SIZE), 2, shuffle=True))[1]))
    return orders


def metrics(folder):
    results = {}
    for size in (1, 7, 8, SIZE):
        accelerator, loader = prepared(DataLoader(range(size), 2))
        results[size] = [n for batch in loader for n in accelerator.gather_for_metrics(batch).tolist()]
    return results


def _loaders(folder):
    return {
        "indexed": lambda: DataLoader(Noisy(24), 3, shuffle=True, num_workers=1),
        "stream": lambda: DataLoader(TarShards(folder / "shards", 3, fields=["cls"]), 3),
    }


def accumulated(folder):
    results = {}
    for name, make in _loaders(folder).items():
        accelerator, loader = prepared(make(), gradient_accumulation_steps=3)
        results[name] = []
        for _ in itertools.chain(loader, loader):
            with accelerator.accumulate():
                results[name].append(accelerator.sync_gradients)
        next(iter(loader))
        assert not accelerator.gradient_state.in_dataloader
    return results


def saved(folder):
    results = {}
    for name, make in _loaders(folder).items():
        accelerator, loader = prepared(make())
        batches = []
        for step, batch in enumerate(itertools.chain(loader, loader), 1):
            batches.append(batch)
            accelerator.save_state(folder / name / str(step))
        accelerator.wait_for_everyone()
        results[name], epoch = [], len(batches) // 2
        for step, end in [(1, epoch), (epoch, 2 * epoch), (epoch + 2, 2 * epoch)]:
            torch.manual_seed(step)
            accelerator, loader = prepared(make())
            accelerator.load_state(folder / name / str(step))
            results[name].append((whole(loader), whole(batches[step:end])))
    return results


def skipped(folder):
    def second_epoch():
        loader = prepared(DataLoader(Noisy(SIZE), 2, shuffle=True, seed=1))[1]
        loader.set_epoch(1)
        return loader

    expected, ours, theirs = second_epoch(), second_epoch(), second_epoch()
    rest, following = whole(expected)[2:], whole(expected)
    assert whole(ours.skip_first_batches(2)) == rest
    assert lists(accelerate.skip_first_batches(theirs, 2)) == [batch[0] for batch in rest]
    assert list(second_epoch().skip_first_batches(len(expected))) == []
    return following, whole(ours), whole(theirs)


def streamed(folder):
    """A stream of Hugging Face's, which has not been split by node, and one that has."""
    state = accelerate.PartialState(cpu=True)
    stream = datasets.Dataset.from_dict({"n": range(24)}).to_iterable_dataset(4).shuffle(0, buffer_size=3)
    split = datasets.distributed.split_dataset_by_node(stream, state.process_index, state.num_processes)
    loaders = [prepared(DataLoader(each, 2, num_workers=2))[1] for each in (stream, split)]
    return [lists(batch["n"] for batch in loader) for loader in (*loaders, loaders[0])]


def hugging_face_trainer(folder):
    example = runpy.run_path(str(EXAMPLE))
    trainer = example["make_trainer"](folder / "trainer")
    trainer.train()
    again = example["make_trainer"](folder / "again")
    again.train(resume_from_checkpoint=str(folder / "trainer" / "checkpoint-10"))
    texts = example["Texts"](7)
    return {
        "weights": (trainer.model.state_dict(), again.model.state_dict()),
        "steps": trainer.state.global_step,
        "labels": (trainer.predict(texts).label_ids.tolist(), [text["labels"] for text in texts]),
        "loss": trainer.evaluate(texts)["eval_loss"],
    }


CHECKS = [sharded, follows_set_seed, metrics, accumulated, saved, skipped, streamed, hugging_face_trainer]
