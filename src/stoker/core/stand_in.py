"""A faster function in the place of a plain one, once it has been seen to give the same."""

import functools
from collections.abc import Callable, Iterable
from threading import get_ident
from typing import Any, TypeVar, cast

import numpy as np
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from stoker.base.context import current, plain_path
from stoker.base.timer import StageTimer
from stoker.core.sources import Pixels, is_from_loading

Function = TypeVar("Function", bound=Callable[..., Any])
#: Calls the function that it is given on some examples, and yields the results.
Trial = Callable[[Callable[..., Any]], Iterable[Any]]


class StandIn:
    """`fast` takes the arguments of `plain`, and returns `NotImplemented` to leave a call to it.

    Libraries change, so the first call in a process runs `trial` on both and compares the results.
    """

    def __init__(self, name: str, plain: Callable[..., Any], fast: Callable[..., Any], trial: Trial) -> None:
        self._name, self._plain, self._fast, self._trial = name, plain, fast, trial
        #: How the two differ: "" for not at all, None before the trial.
        self._difference: str | None = None
        self._threads_in_trial: set[int] = set()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._difference != "" and not self._passes():
            return self._plain(*args, **kwargs)
        try:
            result = self._fast(*args, **kwargs) if args else NotImplemented
        except Exception as error:
            if is_from_loading(error) or isinstance(error, UserWarning):  # As under `-W error`.
                raise
            failure = error.with_traceback(None)
        else:
            return self._plain(*args, **kwargs) if result is NotImplemented else result
        result = self._plain(*args, **kwargs)  # This raises too if the arguments are at fault.
        current.context.timer.used().note_failure(self._name, failure)
        return result

    def _passes(self) -> bool:
        if get_ident() in self._threads_in_trial:  # The function calls itself.
            return True
        if self._difference is None:
            self._difference = self._compare()
        if self._difference:
            current.context.timer.used().mismatches.add(f"{self._name}: {self._difference}")
        return not self._difference

    def _compare(self) -> str:
        def fast(*args: Any) -> Any:
            result = self._fast(*args)
            return self._plain(*args) if result is NotImplemented else result

        context = current.context
        # A timer of its own keeps the examples out of the statistics.
        timer, context.timer = context.timer, StageTimer()
        self._threads_in_trial.add(get_ident())
        try:
            with plain_path():
                expected = list(map(_summary, self._trial(self._plain)))
            return "" if expected == list(map(_summary, self._trial(fast))) else "the core's result differs"
        except Exception as error:  # The library may have changed its arguments.
            return f"comparing it with the core raised {error!r}"
        finally:
            self._threads_in_trial.remove(get_ident())
            context.timer = timer


def _summary(result: Any) -> Any:
    if isinstance(result, Image.Image):
        return type(result), result.mode, result.size, result.info, result.tobytes()
    if isinstance(result, torch.Tensor):
        return type(result), result.dtype, result.shape, result.stride(), result.numpy().tobytes()
    return result


def accelerated(kind: type, fast: Callable[..., Any], trial: Trial) -> Callable[[Function], Function]:
    """Give one of Stoker's functions a stand-in for plain tensors, or for PIL images within a task."""

    def decorate(plain: Function) -> Function:
        stand_in = StandIn(f"{plain.__module__}.{plain.__name__}", plain, fast, trial)

        @functools.wraps(plain)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            image, context = args[0] if args else None, current.context
            if kind is torch.Tensor:
                suits = type(image) is kind and context.fuse and not is_traced() and args[0].is_cpu
            else:
                suits = isinstance(image, kind) and context.deferral is not None
            return stand_in.call(args, kwargs) if suits else plain(*args, **kwargs)

        return cast(Function, wrapper)

    return decorate


def is_traced() -> bool:
    """A compiler would take the core's result for a constant."""
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


class OwnGenerator(TorchFunctionMode):
    """Keeps a trial's draws off the global generator, which other threads may be using."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        draws = func in (torch.rand, torch.randint, torch.Tensor.uniform_, torch.Tensor.random_)
        return func(*args, **(kwargs or {}), **({"generator": self.generator} if draws else {}))


def noise(channels: int = 3) -> Pixels:
    """An example image, HWC, with levels from 9 to 240."""
    return np.random.default_rng(0).integers(9, 241, (67, 75, channels), np.uint8)


def on_tensors(*arguments: tuple[Any, ...], dtype: torch.dtype = torch.uint8) -> Trial:
    """A trial with each of these further arguments, on an image in each layout."""

    def trial(function: Callable[..., Any]) -> Iterable[Any]:
        for rest in arguments:
            interleaved = torch.from_numpy(noise()).to(dtype).permute(2, 0, 1)
            for image in interleaved.contiguous(), interleaved, interleaved[:, 2:, 3:]:
                yield function(image, *rest)

    return trial
