"""The user's own exceptions: saying where they happened."""

import errno
import traceback
from collections.abc import Sequence
from typing import Any

import torch

from stoker.storage.exceptions import with_note

_MOST_LISTED = 16
_DEEPEST_CAUSE = 8


def name_sample(index: Any, file: str | None) -> str:
    return f"sample {index!r}" + (f" ({file})" if file else "")


def name_batch(indices: Sequence[Any]) -> str:
    listed = ", ".join(str(index) for index in indices[:_MOST_LISTED])
    more = f" and {len(indices) - _MOST_LISTED} more" if len(indices) > _MOST_LISTED else ""
    return f"the batch of samples {listed}{more}"


def unexpected_exit(error: BaseException, worker: int) -> RuntimeError:
    """For `SystemExit` and its like, which would end a worker unnoticed, or the trainer silently."""
    lines = [f"{error!r} was raised in DataLoader worker {worker}.", *getattr(error, "__notes__", ())]
    stop = RuntimeError("\n".join(lines))
    stop.__cause__ = error
    return stop


def out_of_memory(error: BaseException | None) -> BaseException | None:
    """The error, or the one that it was raised for, if that says that memory ran out."""
    for _ in range(_DEEPEST_CAUSE):
        if error is None or _is_out_of_memory(error):
            return error
        error = error.__cause__ or error.__context__
    return None


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):  # Pillow's decoders give no number.
        return error.errno == errno.ENOMEM or str(error).startswith("out of memory")
    # torch's CPU allocator has no type of error to itself.
    from_torch = type(error) is RuntimeError and "DefaultCPUAllocator" in str(error)
    return from_torch or isinstance(error, MemoryError | torch.OutOfMemoryError)


def located(error: BaseException, where: str) -> BaseException:
    """The same exception, saying where it happened. One that would end a `for` loop is changed."""
    if isinstance(error, StopIteration | StopAsyncIteration):
        stop = RuntimeError(f"{error!r} was raised, which would have ended the epoch silently.")
        stop.__cause__, error = error, stop
    if out_of_memory(error):
        where = f"Out of memory: try a smaller batch_size, num_workers or prefetch_factor. {where}"
    # A note would do, but logs print `str(error)`, which leaves notes out.
    is_message = len(error.args) <= 1 and all(isinstance(argument, str) for argument in error.args)
    if is_message and str(error) == "".join(error.args):
        object.__setattr__(error, "args", ("\n".join([*error.args, where]),))
    return error if where in str(error) else with_note(error, where)


def without_frames(error: BaseException) -> BaseException:
    """For an error that is kept: its traceback becomes a note, or its frames would keep a batch alive."""
    story: Any = traceback.TracebackException.from_exception(error)
    story.__notes__ = None  # One exception may be raised again and again.
    link: BaseException | None = error
    while link is not None and link.__traceback__ is not None:
        object.__setattr__(link, "__context__", None)
        link = link.with_traceback(None).__cause__
    return with_note(error, "".join(story.format()).rstrip())
