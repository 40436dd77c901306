"""The `stoker` command."""

import errno
import importlib
import io
import json
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from stoker.cli.arguments import parser
from stoker.cli.outcome import Outcome, UsageError
from stoker.inspection.text import printable

_MISUSED, _CRASHED = 2, 3
# What a shell reports for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def _print(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        if error.errno == errno.EINVAL:  # What Windows says of a pipe whose reader has gone.
            raise BrokenPipeError from error
        raise


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    options = parser().parse_args(arguments)
    try:
        # Imported only now, so that help and mistyped options need not wait for it.
        command = importlib.import_module(f"stoker.cli.{options.command}")
        # Libraries warn programmers of odd files and of many workers. The commands report for themselves.
        with warnings.catch_warnings(action="ignore"):
            outcome: Outcome = command.run(options)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        lines = map(printable, outcome.lines)
        _print(json.dumps(outcome.data, indent=2) if options.json else "\n".join(lines))
        return outcome.status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (UsageError, OSError, ModuleNotFoundError) as error:
        print(printable(f"stoker {options.command}: {error}"), file=sys.stderr)
        return _MISUSED
    except Exception:  # Python's own status for this is 1, which here means damaged files.
        print(*map(printable, traceback.format_exc().split("\n")), sep="\n", end="", file=sys.stderr)
        return _CRASHED
