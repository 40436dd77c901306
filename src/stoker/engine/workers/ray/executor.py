"""The trainer's side: starting actors, giving them tasks, and telling why one is lost."""

import dataclasses
import json
import os
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast

from stoker.compat import ray_store
from stoker.engine.config import Config
from stoker.engine.errors import located
from stoker.engine.task import Result, Task, WorkerExit
from stoker.engine.workers.executor import Executor
from stoker.engine.workers.ray import cluster
from stoker.engine.workers.ray.actor import Actor
from stoker.engine.workers.ray.cluster import ray
from stoker.engine.workers.ray.messages import pack
from stoker.engine.workers.ray.receiver import Expected, Receiver
from stoker.engine.workers.status import IDLE, STARTING, WHOLE_BATCH, WorkerStatus

T = TypeVar("T")

# Ray gives a silent node up sooner than this.
_VERDICT_SECONDS, _PING_SECONDS = 60.0, 0.2

# An actor that reserved a CPU would wait for ever if another loader held them all, or after a node's loss.
_RemoteActor = ray.remote(num_cpus=0, enable_task_events=False)(Actor)


@dataclass
class _Handle:
    actor: Any
    #: Where the actor publishes its status.
    key: str
    #: The id of its node, and what to call that in messages.
    node: str
    name: str
    #: Ray's references to a fuller name, and to the end of the actor's start.
    told_name: Any
    started: Any
    #: The tasks that it has, oldest first.
    tasks: deque[Expected] = field(default_factory=deque)
    has_answered: bool = False
    is_lost: bool = False


class RayExecutor(Executor):
    def __init__(self, config: Config, base_seed: int) -> None:
        job, nodes = config.job, cluster.cpu_nodes()
        try:
            message = pack(dataclasses.replace(job, defer_scaling=True))
        except Exception as error:
            located(
                error, "While sending the dataset, collate_fn and worker_init_fn to Ray, which pickles them."
            )
            raise
        self.cpus = max(len(nodes) // job.world_size, 1)
        self._arguments = ray.put(message), base_seed, os.getcwd()
        self._session, self._prefix, self._starts = cluster.session(), os.urandom(8).hex(), 0
        self._first = job.rank * job.num_workers  # Ranks take different CPUs.
        self._events: SimpleQueue[tuple[_Handle, Result | Exception]] = SimpleQueue()
        self._handles = [self._start(number, nodes) for number in range(job.num_workers)]
        self._receiver = Receiver(config)

    def _start(self, number: int, nodes: list[str]) -> _Handle:
        self._starts += 1
        key, node = f"{self._prefix}/{self._starts}", nodes[(self._first + number) % len(nodes)]
        # Ray would ignore a soft wish of an actor that reserves nothing.
        placement = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        actor = _RemoteActor.options(scheduling_strategy=placement).remote(number, key)
        told_name, started = actor.name.remote(), actor.start.remote(*self._arguments)
        return _Handle(actor, key, node, f"with id {node[:8]}", told_name, started)

    def _check_session(self) -> None:
        if cluster.session() != self._session:
            raise RuntimeError(
                "ray.shutdown() has ended this loader's workers. Call loader.close(), and iterate again."
            )

    def submit(self, task: Task) -> None:
        self._check_session()
        handle, events = self._handles[task.worker], self._events
        message = handle.actor.run.remote(task).future()
        handle.tasks.append(Expected(task, message, lambda outcome: events.put((handle, outcome))))
        self._receiver.expect(handle.tasks[-1])

    def poll(self, timeout: float) -> Sequence[Result | WorkerExit]:
        try:
            handle, outcome = self._events.get(timeout=timeout)
        except Empty:
            if not self.closed:
                self._check_session()
            return ()
        if handle.is_lost:
            return ()
        self._check_session()  # An outcome may outlive its session, and Ray would then connect by itself.
        task = handle.tasks[0].task
        if isinstance(outcome, ray.exceptions.RayTaskError):
            outcome = task.failed(outcome)
        if isinstance(outcome, Exception):
            return (self._exit(task.worker, outcome),)
        handle.tasks.popleft()
        if not handle.has_answered:
            handle.has_answered = True
            _node_name(handle)
        return (outcome,)

    def _exit(self, number: int, error: Exception) -> WorkerExit:
        handle = self._handles[number]
        handle.is_lost = True
        _await_verdict(handle.actor, error)
        name = _node_name(handle)
        if getattr(error, "actor_init_failed", False):
            raise RuntimeError(
                f"DataLoader worker {number} cannot start on the Ray node {name}. "
                f"Each node needs the trainer's versions of Stoker and torch. Ray says: {error}"
            ) from error
        if not cluster.is_alive(handle.node):
            return WorkerExit(number, -1, f"was lost with the Ray node {name}", with_machine=True)
        return WorkerExit(number, -1, f"was lost on the Ray node {name} ({type(error).__name__})")

    def _published(self, handle: _Handle) -> tuple[WorkerStatus, str]:
        words, stack = json.loads(ray_store.get(handle.key) or '[[], ""]')
        return WorkerStatus(*words), stack

    def status(self, worker: int) -> WorkerStatus:
        handle = self._handles[worker]
        status, _ = self._published(handle)
        if status.place == STARTING and not (handle.has_answered or _if_done(handle.started, False)):
            return status
        if not handle.tasks:
            return status._replace(place=IDLE)
        task = handle.tasks[0].task
        # What is published now and then may be out of date, and a death must not be blamed on that sample.
        is_exact = task.per_sample or not handle.is_lost
        if is_exact and (status.run, status.number) == (task.run, task.number):
            return status
        return WorkerStatus(task.run, task.number, WHOLE_BATCH, status.unrepeatable)

    def stack(self, worker: int) -> str:
        handle = self._handles[worker]
        return f"On the Ray node {_node_name(handle)}:\n{self._published(handle)[1]}"

    def restart(self, worker: int) -> None:
        _forget_tasks(self._handles[worker])
        ray.kill(self._handles[worker].actor)  # It may be alive, if only a result was lost.
        self._handles[worker] = self._start(worker, cluster.cpu_nodes())

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        for handle in self._handles:
            _forget_tasks(handle)
        if cluster.session() == self._session:
            for handle in self._handles:
                ray.kill(handle.actor)
            ray_store.delete_all(self._prefix)
        self._receiver.close()
        self._handles, self._arguments, self._events = [], (None, 0, ""), SimpleQueue()


def _node_name(handle: _Handle) -> str:
    handle.name = _if_done(handle.told_name, handle.name)
    return handle.name


def _forget_tasks(handle: _Handle) -> None:
    handle.is_lost = True
    while handle.tasks:
        handle.tasks.pop().message.cancel()


def _await_verdict(actor: Any, error: Exception) -> None:
    """Ray finds an actor unreachable before it knows whether the whole node is gone."""
    deadline = time.monotonic() + _VERDICT_SECONDS
    while isinstance(error, ray.exceptions.ActorUnavailableError) and time.monotonic() < deadline:
        time.sleep(_PING_SECONDS)
        try:
            ray.get(actor.name.remote(), timeout=_VERDICT_SECONDS)
        except ray.exceptions.RayError as newer:
            error = newer
        else:
            return


def _if_done(reference: Any, otherwise: T) -> T:
    try:
        return cast(T, ray.get(reference, timeout=0))
    except ray.exceptions.RayError:
        return otherwise
