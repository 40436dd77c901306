"""Loading the samples of one task side by side, with the result of loading them one after another.

Samples are read in any order. One that draws random numbers or runs a transform first waits for its turn,
which comes when the samples before it are done. So the draws are made in the order of the batch.
"""

import contextvars
import copy
import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from queue import SimpleQueue
from time import perf_counter
from typing import Any, TypeVar

import torch

from stoker.base.context import TaskContext, current
from stoker.base.timer import StageTimer
from stoker.compat.definitions import defined_as

T = TypeVar("T")
Scope = Callable[[], AbstractContextManager[Any]]

# At the 30 ms that an object store takes to answer, this many keep a worker busy with photos.
_FOR_REMOTE_FILES = 32
# A call that takes longer than this is probably waiting. Quicker ones are best made by one thread.
_WAITING_SECONDS = 2e-3
_STALL_SECONDS = 30.0
_STALLED = (
    f"A sample has waited {_STALL_SECONDS:.0f} seconds for those before it, which use Stoker's transforms "
    "first. If your dataset holds a lock while it transforms, release it before that, or set concurrency=1."
)


@dataclass(slots=True)
class Outcome:
    value: Any = None
    error: BaseException | None = None
    #: Not counting the wait for its turn.
    seconds: float = 0.0

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class _Round:
    """The calls of one `Threads.run`."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        stops: bool,
        on_turn: Callable[[], None] | None,
    ) -> None:
        self._function, self._items, self._stops, self._on_turn = function, items, stops, on_turn
        self._parent, self._variables = current.context, contextvars.copy_context()
        self.outcomes: list[Any] = [None] * len(items)
        self.timers: list[StageTimer] = []
        self.failure: BaseException | None = None
        self.finished = threading.Event()
        self._lock = threading.Lock()
        #: How many calls have been started, and the first one that is not done.
        self.started = self._head = 0
        self._waiting: dict[int, threading.Lock] = {}
        self._working = 0
        self.is_stopped = False

    def work(self, scope: AbstractContextManager[Any]) -> None:
        with self._lock:
            if self.is_stopped or self.started == len(self._items):
                return
            self._working += 1
        outer, context = current.context, _SampleContext(self._parent, self)
        current.context = context
        self.timers.append(current.context.timer)
        try:
            with scope:
                self._variables.copy().run(self._call_each, current.context)
        except BaseException as error:
            self.failure, self.is_stopped = error, True
        finally:
            current.context = outer
            context.leave_round()
            with self._lock:
                self._working -= 1
                if not self._working:
                    self.finished.set()

    def _call_each(self, context: Any) -> None:
        while True:
            with self._lock:
                if self.is_stopped or (place := self.started) == len(self._items):
                    return
                self.started += 1
            context.place, context.has_turn, context.waited = place, False, 0.0
            outcome, started = Outcome(), perf_counter()
            try:
                outcome.value = self._function(self._items[place])
            except BaseException as error:
                outcome.error = error
                self.is_stopped |= self._stops
            outcome.seconds = perf_counter() - started - context.waited
            with self._lock:
                self.outcomes[place] = outcome
                while self._head < len(self._items) and self.outcomes[self._head] is not None:
                    self._head += 1
                if waiter := self._waiting.pop(self._head, None):
                    waiter.release()

    def wait_for_turn(self, place: int) -> None:
        waiter = threading.Lock()
        with self._lock:
            if place != self._head:
                waiter.acquire()
                self._waiting[place] = waiter
        if not waiter.acquire(timeout=_STALL_SECONDS):
            try:
                warnings.warn(_STALLED, RuntimeWarning, stacklevel=1)
            finally:
                waiter.acquire()
        if self._on_turn is not None:
            self._on_turn()


class _SampleContext(TaskContext):
    """A task's context for one of its threads."""

    def __init__(self, parent: TaskContext, round: _Round) -> None:
        vars(self).update(vars(parent), deferral=None, threads=None, timer=StageTimer(), has_turn=False)
        self._round, self.place, self.waited = round, 0, 0.0

    def take_turn(self) -> None:
        if not self.has_turn:
            started = perf_counter()
            self._round.wait_for_turn(self.place)
            self.has_turn, self.waited = True, perf_counter() - started

    def leave_round(self) -> None:
        """The thread's scope may keep this context, and through the round it would keep the thread alive."""
        self.has_turn = True
        del self._round

    @property
    def generator(self) -> torch.Generator | None:
        self.take_turn()
        generator: torch.Generator | None = vars(self)["generator"]
        return generator

    @generator.setter
    def generator(self, generator: torch.Generator | None) -> None:
        vars(self)["generator"] = generator


class Threads:
    """Up to `count` threads, which are started when they are first needed and end with this object."""

    def __init__(self, count: int, make_scope: Scope = nullcontext) -> None:
        self.count, self._make_scope = count, make_scope
        self._rounds: SimpleQueue[Any] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._was_waiting = False
        weakref.finalize(self, self._rounds.put, None)

    def run(
        self,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        *,
        stops: bool = True,
        on_turn: Callable[[], None] | None = None,
    ) -> list[Outcome]:
        """What came of each call. If it `stops`, the list may end early, after the first error."""
        if not len(items):
            return []
        round, started = _Round(function, items, stops, on_turn), perf_counter()
        width = min(self.count, len(items))
        try:
            self._wake(round, 0, width if self._was_waiting else 1)
            seen = -1
            while not (self._was_waiting or round.finished.wait(_WAITING_SECONDS)):
                if round.started - seen < 2:
                    self._wake(round, 1, width)
                    break
                seen = round.started
            round.finished.wait()
        finally:
            round.is_stopped = True  # For Ctrl-C.
        if round.failure is not None:
            raise round.failure
        outcomes = list(itertools.takewhile(bool, round.outcomes))
        busy = sum(outcome.seconds for outcome in outcomes)
        self._was_waiting = busy > _WAITING_SECONDS * len(outcomes)
        for timer in round.timers:  # The stages share the time that has passed, as those of one thread do.
            current.context.timer.include(timer, min((perf_counter() - started) / (busy or 1), 1))
        round.outcomes = []  # A thread that comes late must not keep the samples alive.
        return outcomes

    def _wake(self, round: _Round, first: int, last: int) -> None:
        for number in range(first, last):
            self._rounds.put(round)
            if number == len(self._threads):
                arguments = (self._rounds, self._make_scope())
                # A daemon, since a read that hangs must not keep the program from ending.
                self._threads.append(threading.Thread(None, _serve, "stoker-read", arguments, daemon=True))
                self._threads[-1].start()


def _serve(rounds: SimpleQueue[Any], scope: AbstractContextManager[Any]) -> None:
    while (round := rounds.get()) is not None:
        round.work(scope)
        del round
    rounds.put(None)


def suggested_concurrency(dataset: Any) -> int:
    """Many for remote files, unless code of the user's reads samples: it may not be safe in threads."""
    waiting, seen, is_remote = [dataset], set(), False
    while waiting:
        if id(dataset := waiting.pop()) in seen:
            continue
        seen.add(id(dataset))
        if not defined_as(getattr(type(dataset), "__getitem__", None)).startswith(("stoker.", "torch.")):
            return 1
        is_remote |= getattr(dataset, "_reads_remotely", False)
        parts = getattr(dataset, "datasets", [dataset.dataset] if hasattr(dataset, "dataset") else [])
        waiting += parts.values() if isinstance(parts, dict) else parts
    return _FOR_REMOTE_FILES if is_remote else 1


def in_threads(function: Callable[[Any], T], items: Iterable[Any], count: int) -> list[T]:
    """`map` on threads of its own, for calls that wait."""
    items = list(items)
    if len(items) < 2:
        return [function(item) for item in items]
    return [outcome.result() for outcome in Threads(count).run(function, items)]


def side_by_side(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`map` on the running task's threads, if its loader has a `concurrency`."""
    if (threads := current.context.threads) is None:
        return [function(item) for item in items]
    return [outcome.result() for outcome in threads.run(function, items)]


def once_a_task(key: str, fetch: Callable[[], bytes]) -> bytes:
    """A batch that has failed is read again sample by sample, which must not repeat its requests."""
    if (fetched := current.context.fetched) is None:
        return fetch()
    if key not in fetched:
        try:
            fetched[key] = fetch()
        except OSError as error:
            fetched[key] = copy.copy(error)
            raise
    if isinstance(found := fetched[key], OSError):
        raise copy.copy(found)
    return found
