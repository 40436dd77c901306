"""Running the tests with workers that are not forked: `pytest --start-method spawn`."""

import multiprocessing
import pickle
import sys
import types
from multiprocessing.reduction import ForkingPickler

import cloudpickle
import pytest

#: Forking is by far the quickest, so Linux uses it also where Python's default is another method.
DEFAULT = "fork" if sys.platform == "linux" else "spawn"


def choose(method):
    multiprocessing.set_start_method(method, force=True)
    if method == "forkserver":
        multiprocessing.set_forkserver_preload(["stoker.loader", "torchvision", "hypothesis", "pytest"])


def method_or_skip(method):
    """For a test that names its start method."""
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {method}")
    return method


def send_local_definitions(patch):
    """Pickle a test's own functions and classes by value, for torch's workers and for Stoker's."""
    from stoker.engine.transport import spawn

    def extend(pickler):
        before = getattr(pickler, "reducer_override", lambda *_: NotImplemented)

        def reducer_override(self, value):
            if isinstance(value, type | types.FunctionType) and "<" in value.__qualname__:
                return pickle.loads, (cloudpickle.dumps(value),)
            return before(self, value)

        patch.setattr(pickler, "reducer_override", reducer_override, raising=False)

    extend(ForkingPickler)
    extend(spawn._Pickler)
