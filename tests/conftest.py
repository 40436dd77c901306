import multiprocessing
import os
import sys
from pathlib import Path

import pytest
import start_methods
from hypothesis import HealthCheck, settings
from rank_helpers import OFFLINE
from sample_data import write_sample_data

os.environ.update(OFFLINE)  # The libraries read these when they are imported.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    methods = multiprocessing.get_all_start_methods()
    parser.addoption("--start-method", choices=methods, default=start_methods.DEFAULT)
    parser.addoption("--no-real-data", action="store_true", help="act as if ../shared/data were missing")


def pytest_configure(config):
    start_methods.choose(config.getoption("start_method"))
    config.addinivalue_line("markers", "fork: needs workers that are forked")
    config.addinivalue_line("markers", "posix: needs signals, limits or special files that Windows lacks")
    config.addinivalue_line("markers", "linux: looks into /proc, or uses another part of Linux")
    config.addinivalue_line("markers", "plain_pickle: its local functions must not reach a worker")


@pytest.fixture(autouse=True)
def _fits_the_system(request):
    is_forked = multiprocessing.get_start_method() == "fork"
    for need, is_met in {
        "fork": is_forked,
        "posix": os.name == "posix",
        "linux": sys.platform == "linux",
    }.items():
        if not is_met and request.node.get_closest_marker(need):
            pytest.skip(f"needs {need}")
    with pytest.MonkeyPatch.context() as patch:
        if not (is_forked or request.node.get_closest_marker("plain_pickle")):
            start_methods.send_local_definitions(patch)
        yield


def has_real_data(config):
    return REAL_DATA.is_dir() and not config.getoption("no_real_data")


@pytest.fixture(scope="session")
def data(pytestconfig):
    """The folder of real photos, tables and texts that lies beside the checkout."""
    if not has_real_data(pytestconfig):
        pytest.skip("needs the real data in ../shared/data")
    return REAL_DATA


@pytest.fixture(scope="session")
def sample_data(pytestconfig, tmp_path_factory):
    """The real data, or else a small folder of the same layout."""
    return REAL_DATA if has_real_data(pytestconfig) else write_sample_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Indexes go here, and not into the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        yield
