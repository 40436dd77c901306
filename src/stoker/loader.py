"""`DataLoader`: arguments in, an iterator over one epoch out."""

import copy
import operator
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self, TypeVar, get_args

import torch
import torch.utils.data

import stoker.engine as engine
from stoker.base.concurrency import suggested_concurrency
from stoker.base.ranks import rank_and_world_size
from stoker.collate.default import default_collate, default_convert
from stoker.compat.accelerate import WarnsOfPrepare
from stoker.engine import Distributed, OnError, SampleError, State
from stoker.explain import Explanation, explain
from stoker.fastpaths import find_fusion, path_of
from stoker.old_pickles import upgraded
from stoker.samplers.stand_ins import user_sampler
from stoker.stats import Stats, report

T_co = TypeVar("T_co", covariant=True)

_MOST_CONCURRENCY = 4096


class _Errors:
    """The samples that were skipped or replaced in the newest epoch."""

    # Not a property, which would keep a subclass from having an attribute of this name.
    def __get__(self, loader: "DataLoader[Any] | None", _: type | None = None) -> list[SampleError]:
        return [] if loader is None else loader._recorder.errors


class DataLoader(torch.utils.data.DataLoader[T_co]):
    """Loads a dataset in batches. It takes every argument of `torch.utils.data.DataLoader`, and these:

    Args:
        num_workers: As in torch, or "auto" to let the loader choose.
        seed: An integer makes the batches the same in every run, on any number of workers.
        executor: What the workers are: "processes", "threads", or "ray" for actors on a running Ray cluster.
            "auto" uses threads if none of your code has to run in them, and otherwise processes.
        fuse: False turns the fast paths off, and calls `__getitem__` for each sample.
        on_error: What to do with a sample that fails: "raise", "skip" it, or "replace" it by another.
            The last two list it in `errors`.
        max_errors: How many samples may fail in one epoch.
        max_restarts: How many dead workers are replaced in one epoch.
        distributed: True gives each rank its share of the data, and the same number of batches. "exact"
            repeats no sample to even out the ranks, which suits validation.
        process_group: The ranks that share the data. By default all.
        device: The device on which batches arrive. CUDA copies the next one while you use this one.
        concurrency: How many samples of a batch each worker loads at the same time, in threads. By default
            32 for Stoker's datasets of URLs, and otherwise 1.
        retries: How often a sample is tried again after an I/O error, before `on_error` applies. By default
            8 times for Stoker's reads from URLs, and otherwise never.

    Setting `seed`, `executor`, `distributed`, `process_group`, `device`, `concurrency` or `retries` on an
    existing loader has no effect.
    """

    # Copies, for users and Lightning to read. Subclasses written for torch may put these names to other uses.
    seed: int | None
    executor: str
    distributed: Distributed
    process_group: "torch.distributed.ProcessGroup | None"
    device: torch.device | None
    concurrency: int
    retries: int | None
    errors = _Errors()
    _is_accelerate_prepared = WarnsOfPrepare()

    def __init__(
        self,
        dataset: torch.utils.data.Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int | Literal["auto"] = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        executor: str = "auto",
        fuse: bool = True,
        on_error: OnError = "raise",
        max_errors: int = 100,
        max_restarts: int = 10,
        distributed: Distributed = False,
        process_group: "torch.distributed.ProcessGroup | None" = None,
        device: torch.device | str | int | None = None,
        concurrency: int | None = None,
        retries: int | None = None,
    ) -> None:
        self._options = engine.Options(
            _one_of("executor", executor, ("auto", *engine.EXECUTORS)),
            _one_of("distributed", distributed, (False, True, "exact")),
            process_group,
            None if device is None else torch.device(device),
            *_reading_options(dataset, concurrency, retries),
        )
        self.on_error = _one_of("on_error", on_error, get_args(OnError))
        self.max_errors = _count("max_errors", max_errors)
        self.max_restarts = _count("max_restarts", max_restarts)
        self.fuse = fuse
        self._epochs = engine.EpochState(None if seed is None else _integer("seed", seed))
        shown = vars(self._options) | {"seed": self._epochs.seed}
        self._overrule(**{name: value for name, value in shown.items() if not hasattr(self, name)})
        self._start_afresh()
        if isinstance(num_workers, str):
            _one_of("num_workers", num_workers, ("auto",))
        sampler = user_sampler(sampler)  # A framework may be rebuilding a loader from its attributes.
        # torch checks its own arguments, and nothing else of it ever runs.
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            1 if num_workers == "auto" else num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self._use_our_parts(sampler is None, batch_sampler is None, bool(shuffle))
        if num_workers == "auto":
            self._choose_num_workers()
        if executor == "ray" and not self.num_workers:
            warnings.warn('executor="ray" has no effect with num_workers=0.', stacklevel=2)
        self._connect(is_new=True)

    def _overrule(self, **attributes: Any) -> None:
        """Set attributes past torch's `__setattr__`, which refuses some, and past a subclass's properties."""
        vars(self).update(attributes)

    def _use_our_parts(self, no_sampler: bool, no_batch_sampler: bool, shuffle: bool) -> None:
        if self.collate_fn is torch.utils.data.default_collate:
            self.collate_fn = default_collate
        elif self.collate_fn is torch.utils.data.default_convert:
            self.collate_fn = default_convert
        if self._is_stream:
            return
        if no_sampler:
            from stoker.datasets.indexed.nesting import default_sampler  # Late, to keep the import quick.

            self._overrule(sampler=default_sampler(self.dataset, shuffle, self.generator))
        if no_batch_sampler and self.batch_size is not None:
            # It is read but never run. Lightning takes any type but torch's for one of the user's.
            batches = torch.utils.data.BatchSampler(self.sampler, self.batch_size, self.drop_last)
            self._overrule(batch_sampler=batches)

    def _choose_num_workers(self) -> None:
        chosen = engine.choose_num_workers(self._config()) or int(self.timeout > 0)
        self.num_workers = engine.ChosenWorkers(chosen)
        if not self.num_workers:
            self._overrule(prefetch_factor=None, persistent_workers=False)
            self.multiprocessing_context = None

    def _share_cpus_with_new_ranks(self) -> None:
        if isinstance(self.num_workers, engine.ChosenWorkers) and self.num_workers.is_outdated():
            self._choose_num_workers()

    def _connect(self, is_new: bool = False) -> None:
        """Let the epoch reach the loader through its samplers, which is how frameworks set it."""
        config, epochs = self._config(), self._epochs
        epochs.listen(config, follow=is_new)
        self._overrule(**engine.stand_ins(config, epochs.counts_epochs(config), epochs.announce))

    def _config(self, pin_memory: bool = False) -> engine.Config:
        options = self._options
        rank, world_size = rank_and_world_size(options.process_group)  # A loader may be older than the group.
        job = engine.Job(
            dataset=self.dataset,
            collate_fn=self.collate_fn,
            worker_init_fn=self.worker_init_fn,
            num_workers=int(self.num_workers),
            batched=self.batch_sampler is not None,
            batch_size=self.batch_size,
            drop_last=self.drop_last,
            find_fusion=find_fusion if self.fuse else None,
            path_of=path_of,
            on_error=self.on_error,
            max_errors=self.max_errors,
            defer_scaling=options.device is not None and options.device.type != "cpu",
            rank=rank,
            world_size=world_size,
            distributed=options.distributed,
            concurrency=options.concurrency,
            retries=options.retries,
        )
        return engine.Config(
            job=job,
            options=options,
            sampler=user_sampler(self.sampler),
            batch_sampler=self.batch_sampler,
            generator=self.generator,
            multiprocessing_context=self.multiprocessing_context,
            persistent_workers=self.persistent_workers,
            prefetch_factor=self.prefetch_factor,
            pin_memory=pin_memory,
            in_order=self.in_order,
            timeout=self.timeout,
            max_restarts=self.max_restarts,
            warned=self._warned,
        )

    def __iter__(self) -> engine.EpochIterator:  # type: ignore[override]
        return self._get_iterator()

    def _get_iterator(self) -> engine.EpochIterator:  # type: ignore[override]
        """Subclasses call this by torch's name, and would get torch's iterator."""
        self._share_cpus_with_new_ranks()
        # torch too finds these out only now, and raises this type.
        if self.timeout and not self.num_workers:
            raise AssertionError("timeout needs num_workers > 0: nothing can interrupt inline loading.")
        if self.num_workers and self.prefetch_factor == 0:
            raise AssertionError("prefetch_factor must be at least 1.")
        self._recorder = engine.StatsRecorder()
        epoch = engine.Epoch(self._config(self._can_pin()), self._epochs, self._pool, self._recorder)
        return engine.EpochIterator(epoch, self.__len__)

    def __len__(self) -> int:
        if self._is_stream or not self._options.distributed:
            return super().__len__()
        return engine.Batching.of(self._config()).length()

    def set_epoch(self, epoch: int) -> None:
        """Set the number of the next epoch, which otherwise counts up from 0."""
        self._epochs.set_epoch(_count("epoch", epoch))

    def state_dict(self) -> State:
        """The epoch, and the position after the last batch that you received, as small and plain data."""
        return self._epochs.state(self._config())

    def load_state_dict(self, state_dict: State) -> None:
        """Make the next loop over this loader continue from where `state_dict` was called."""
        self._share_cpus_with_new_ranks()
        seed = self._epochs.seed
        self._epochs.load(state_dict, self._config())
        if self._epochs.seed != seed:
            self._overrule(seed=self._epochs.seed)
            self._connect()
        if self._is_stream:
            self._pool.renew()  # Persistent workers may keep a position in their copy of the dataset.

    def stats(self) -> Stats:
        """Report where the time of the latest epoch went, and what to do about it."""
        return report(self._recorder, self.dataset, int(self.num_workers))

    def explain(self) -> Explanation:
        """Report which fast paths are used, and why others are not. It may load a few samples to see."""
        config, recorder = self._config(), self._recorder
        usage = recorder.total.used() if recorder.batches else engine.trial_usage(config)
        return explain(config.job, engine.choose_executor(config), usage)

    def close(self) -> None:
        """Stop all workers now, persistent ones too. A later iterator starts new ones."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> State:
        """A copy has the settings and the epoch number, but neither workers nor a running epoch."""
        state = {name: value for name, value in vars(self).items() if name not in ("_pool", "_recorder")}
        return state | {"_epochs": copy.copy(self._epochs)}

    def __setstate__(self, state: State) -> None:
        self._overrule(**state)
        if "_progress" in state:
            self._overrule(**upgraded(vars(self).pop("_placement"), vars(self).pop("_progress")))
        self._start_afresh()
        self._connect()

    def _start_afresh(self) -> None:
        self._pool, self._recorder = engine.WorkerPool(), engine.StatsRecorder()
        self._warned: set[str] = set()

    def check_worker_number_rationality(self) -> None:
        """torch warns of more workers than CPUs, which is just what slow storage needs."""

    @property
    def _is_stream(self) -> bool:
        return isinstance(self.dataset, torch.utils.data.IterableDataset)

    def _can_pin(self) -> bool:
        if not self.pin_memory:
            return False
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        if accelerator is None or accelerator.type == "mps":
            warnings.warn(
                "pin_memory=True has no effect: no accelerator here uses pinned memory.", stacklevel=4
            )
            return False
        return True


def _reading_options(dataset: Any, concurrency: int | None, retries: int | None) -> tuple[int, int | None]:
    retries = None if retries is None else _count("retries", retries)
    if concurrency is not None and not 1 <= _integer("concurrency", concurrency) <= _MOST_CONCURRENCY:
        raise ValueError(f"concurrency must be from 1 to {_MOST_CONCURRENCY}, but is {concurrency}.")
    if isinstance(dataset, torch.utils.data.IterableDataset):
        if retries or concurrency not in (None, 1):
            raise ValueError(
                "concurrency= and retries= need a dataset that is read by index, and a stream gives each "
                "sample once, in order. For a stream, add workers. TarShards has a retries= of its own."
            )
        return 1, None
    return int(concurrency or suggested_concurrency(dataset)), retries


Choice = TypeVar("Choice")


def _one_of(name: str, value: Choice, choices: tuple[Any, ...]) -> Choice:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"{name} cannot be {value!r}: it takes {', '.join(map(repr, choices))}.")
    return value


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None


def _count(name: str, value: Any) -> int:
    if (number := _integer(name, value)) < 0:
        raise ValueError(f"{name} cannot be negative, as {value} is.")
    return number
