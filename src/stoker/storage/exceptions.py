"""Pickling any exception, which Python manages only for those with a plain constructor."""

import pickle
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any


class PicklableError:
    """Unpickles as the exception it was given, with its traceback as a note, however odd its class."""

    def __init__(self, error: BaseException, worker: int) -> None:
        self.error = error
        self.note = f"In DataLoader worker {worker}."
        if error.__traceback__ or error.__cause__:
            lines = traceback.format_exception(error)
            self.note = f"In DataLoader worker {worker}:\n{''.join(lines).rstrip()}"

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.error
        with suppress(Exception):
            copy = pickle.loads(pickle.dumps(error))
            if type(copy) is type(error) and str(copy) == str(error):
                return with_note, (error, self.note)
        lineage = [(kind.__module__, kind.__qualname__, id(kind)) for kind in type(error).__mro__]
        arguments = tuple(value if survives_pickling(value) else repr(value) for value in error.args)
        attributes = {name: value for name, value in vars(error).items() if survives_pickling(value)}
        return _rebuild, (lineage, arguments, attributes, self.note)


def survives_pickling(value: Any) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True


def with_note(error: BaseException, note: str) -> BaseException:
    vars(error).setdefault("__notes__", []).append(note)  # `add_note` fails on a frozen dataclass.
    return error


def _exception_classes(root: type[BaseException] = BaseException) -> Iterator[type[BaseException]]:
    yield root
    for kind in root.__subclasses__():
        yield from _exception_classes(kind)


def _rebuild(
    lineage: list[tuple[str, str, int]], arguments: tuple[Any, ...], attributes: dict[str, Any], note: str
) -> BaseException:
    """Make the nearest class that this process knows, without its constructor, whose signature is unknown."""
    known = list(_exception_classes())
    for module, name, address in lineage:
        # A forked worker has the very classes we have, which tells local classes of one name apart.
        namesakes = [kind for kind in known if (kind.__module__, kind.__qualname__) == (module, name)]
        for kind in sorted(namesakes, key=lambda kind: id(kind) != address):
            with suppress(Exception):
                error = kind.__new__(kind, *arguments)
                object.__setattr__(error, "args", arguments)
                vars(error).update(attributes)
                str(error)
                return with_note(error, note)
    raise AssertionError("Every exception descends from BaseException.")
