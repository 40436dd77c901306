"""Let contestants take turns, each in a process group that is frozen while another has the clock."""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

#: Sets a contestant up, and returns the function that takes one measurement of it.
Side = Callable[[], Callable[[], Any]]


class SideFailed(Exception):
    """A contestant raised or died."""


def take_turns(
    sides: Mapping[str, Side], rounds: int, *, warm_up: bool = True, start_method: str = "fork"
) -> dict[str, list[Any]]:
    """Measure every side once a round, in an order that is reversed from round to round."""
    results: dict[str, list[Any]] = {name: [] for name in sides}
    with ExitStack() as stack:
        contestants = []
        for name, side in sides.items():
            contestants.append(_Contestant(name, side, start_method))
            stack.callback(contestants[-1].dismiss)
            contestants[-1].wait()
        for _ in range(warm_up + rounds):
            for contestant in contestants:
                results[contestant.name].append(contestant.measure())
            contestants.reverse()
    return {name: values[warm_up:] for name, values in results.items()}


class _Contestant:
    def __init__(self, name: str, side: Side, start_method: str) -> None:
        context = multiprocessing.get_context(start_method)
        self.name = name
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(side, far_end, self.pipe))
        self.process.start()
        far_end.close()

    def measure(self) -> Any:
        self._signal(signal.SIGCONT)
        self.pipe.send(True)
        return self.wait()

    def wait(self) -> Any:
        while not self.pipe.poll(1):  # Its workers keep the pipe open, should it die.
            if not self.process.is_alive():
                break
        try:
            failure, value = self.pipe.recv() if self.pipe.poll() else ("Its process died.", None)
        except EOFError:
            failure, value = "Its process died.", None
        if failure:
            raise SideFailed(f"{self.name} failed. {failure}")
        self._signal(signal.SIGSTOP)
        return value

    def dismiss(self) -> None:
        self._signal(signal.SIGCONT)
        with suppress(OSError):
            self.pipe.send(False)
        self.process.join(5)
        self._signal(signal.SIGKILL)
        self.pipe.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def _serve(side: Side, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    os.setpgrp()
    multiprocessing.set_start_method(None, force=True)  # Loaders start workers as in a user's program.
    try:
        measure = side()
        pipe.send((None, None))
        while pipe.recv():
            pipe.send((None, measure()))
    except Exception:
        with suppress(OSError):
            pipe.send((traceback.format_exc(), None))
