"""What a command hands back."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

#: The most items of a list in the text. JSON has them all.
MOST_LISTED = 10


class UsageError(Exception):
    """A mistake that the user can mend, and that needs no traceback."""


class Outcome(NamedTuple):
    #: The result for `--json`, and the same for people.
    data: dict[str, Any]
    lines: list[str]
    status: int = 0


def listing(heading: str, items: Sequence[str], most: int = MOST_LISTED) -> list[str]:
    """Nothing, if there are no items."""
    rest = [f"  and {len(items) - most:,} more: --json lists them all"] if len(items) > most else []
    return ["", heading, *(f"  {item}" for item in items[:most]), *rest] if items else []


def some(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def megabytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
