"""A worker's random generators: seeding them for a task, and warning of those that cannot be."""

import re
from collections.abc import Callable
from typing import Any, Literal

import torch

from stoker.base.generators import (
    GLOBAL_GENERATORS,
    Search,
    fingerprint,
    get_state,
    seed_generator,
    set_state,
)
from stoker.base.states import Borrowing, borrowings
from stoker.compat.random_owners import is_albumentations, make_lazy_generator
from stoker.engine.config import Job
from stoker.engine.seeding import derive_seed, seed_globals
from stoker.engine.task import Result, Task

#: What a worker shares with the trainer: its thread, its process or nothing.
ExecutorKind = Literal["inline", "threads", "processes"]

_NAMES_A_TRANSFORM = re.compile(r"(transform|aug|tfm)[^.]*$", re.IGNORECASE)
_COPIED = (
    "{path} is a random generator that the loader cannot seed without seed=: worker processes each get a "
    "copy and repeat its draws, in every epoch. Pass seed= to the loader, or reseed it in a worker_init_fn."
)
_SHARED = (
    "{path} is a random generator that the loader cannot seed, because worker threads share it. "
    "Its draws repeat with executor='processes' or num_workers=0."
)
_RESEEDED = (
    "torch was reseeded while a worker thread was loading. Stoker's transforms do not follow that in "
    "threads, so it cannot pair an image and a mask: give both to one transform, or use executor='processes'."
)


class Generators:
    def __init__(self, job: Job, kind: ExecutorKind) -> None:
        self._job, self.kind = job, kind
        #: Stands in for torch's global generator in threads and in fused batches.
        self.private = torch.Generator()
        #: Those of the dataset, its transforms and its collator, by path, and the label of each one's seed.
        self._owned: dict[str, Any] = {}
        self._labels: dict[str, str] = {}
        self._found_for = -1
        #: Generators that nothing seeds, by path, each with its fingerprint: a draw deserves a warning.
        self._watched: dict[str, tuple[Any, Any]] = {}

    def initialise(self, worker: int) -> None:
        """Run `worker_init_fn`. The first process then watches the generators that it has not reseeded."""
        # A stream often means its workers to draw alike, to agree on an order.
        watches = worker == 0 and self.kind == "processes" and not self._job.is_stream
        before = {path: fingerprint(one) for path, one in self._of_dataset().items()} if watches else {}
        if self._job.worker_init_fn:
            self._job.worker_init_fn(worker)
        after = _with_fingerprints(self._of_dataset()) if before else {}
        self._watched = {path: (one, now) for path, (one, now) in after.items() if before.get(path) == now}

    def _of_dataset(self, enter: Callable[[str, Any], bool] | None = None) -> dict[str, Any]:
        return Search({"dataset": self._job.dataset}, enter).generators

    def run(self, load: Callable[[Task, Result], None], task: Task, result: Result) -> None:
        """Call `load`, and leave the generators that the trainer may draw from too as they were."""
        is_first = task.seed is not None and task.run != self._found_for
        if is_first:  # Once for each iterator, since the user may change a transform between epochs.
            self._found_for = task.run
            self._find()
        if self.kind == "threads":
            count, initial_seed = borrowings(), torch.initial_seed()
            load(task, result)
            if torch.initial_seed() != initial_seed and count is not None and borrowings() == count:
                result.warnings += (_RESEEDED,)
        elif task.seed is None:
            load(task, result)
        else:
            self._borrow(load, task, result)
            has_new = (is_first or self._search.is_outdated()) and self._find_new(is_first)
            if has_new and not self._job.is_stream:
                result.batch, result.size, result.failures = None, 0, ()
                self._borrow(load, task, result)
        for path, (one, before) in self._watched.items():
            if fingerprint(one) != before:
                result.warnings += ((_SHARED if self.kind == "threads" else _COPIED).format(path=path),)
        self._watched = {}

    def _borrow(self, load: Callable[[Task, Result], None], task: Task, result: Result) -> None:
        borrowing = Borrowing() if self.kind == "inline" else None
        owned = [(one, get_state(one)) for one in self._owned.values()] if self._owned else ()
        try:
            load(task, result)
        finally:
            if borrowing:
                borrowing.end()
            for generator, state in owned:
                set_state(generator, state)

    def seed(self, seed: int | None) -> None:
        if seed is None:
            return
        if self.kind == "threads":  # Seeding any other for one thread's batch would disturb the others'.
            self.private.manual_seed(seed)
            return
        seed_globals(seed)
        for path, generator in self._owned.items():
            seed_generator(generator, derive_seed(seed, self._labels[path]))

    def _find(self) -> None:
        job = self._job
        self._search = Search({"dataset": job.dataset, "collate_fn": job.collate_fn}, _enter_all)
        owned = self._search.generators
        if job.is_stream and owned:
            # A stream's workers often draw alike on purpose, to agree on the order that they then split.
            ordering = self._of_dataset(_enter_no_transform).values()
            owned = {path: one for path, one in owned.items() if one not in ordering}
        # Generators that start alike get one seed: that is how some pair an image with its mask.
        first_alike: dict[Any, str] = {}
        self._labels = {path: first_alike.setdefault(fingerprint(one), path) for path, one in owned.items()}
        self._owned, self._watched = owned, _with_fingerprints(owned) if self.kind == "threads" else {}

    def _find_new(self, is_first: bool) -> bool:
        """Whether loading a batch has made generators, whose draws `seed` has then missed."""
        before = self._owned
        self._find()
        if is_first:  # It may have replaced one that another process made.
            return any(before.get(path) is not one for path, one in self._owned.items())
        return not self._owned.keys() <= before.keys()

    @property
    def seeded(self) -> list[Any]:
        """The generators that `seed` sets."""
        owned = self._owned.values()
        return [self.private] if self.kind == "threads" else [*GLOBAL_GENERATORS.values(), *owned]

    def unseeded(self, is_seeded: bool) -> dict[str, Any]:
        """The generators that run on from batch to batch, and that this worker may set, by name."""
        if self.kind == "threads":
            return {} if is_seeded else {"torch": self.private}
        return self._of_dataset() | ({} if is_seeded else GLOBAL_GENERATORS)


def _with_fingerprints(generators: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {path: (generator, fingerprint(generator)) for path, generator in generators.items()}


def _enter_all(path: str, value: Any) -> bool:
    make_lazy_generator(value)  # A stream's first batch cannot be loaded again once it turns up.
    return True


def _enter_no_transform(path: str, value: Any) -> bool:
    is_step = callable(value) or type(value) in (list, tuple)
    return not (is_albumentations(value) or (is_step and _NAMES_A_TRANSFORM.search(path)))
