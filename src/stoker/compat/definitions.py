"""Where a function was written. Unlike `__module__` and `__qualname__`, no wrapper copies that."""

from typing import Any


def home_of(function: Any) -> str:
    """The name of its module, or "" for what is no Python function."""
    try:
        return str(function.__globals__["__name__"])
    except (AttributeError, KeyError):
        return ""


def defined_as(function: Any) -> str:
    """Its full name, or "" for what is no Python function."""
    home = home_of(function)
    return home and f"{home}.{function.__code__.co_qualname}"
