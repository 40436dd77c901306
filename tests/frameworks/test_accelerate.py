"""On one process. test_trainers.py runs several."""

import inspect
import tomllib
from pathlib import Path

import pytest
import torch

import stoker
from stoker.base.extras import OLDEST
from stoker.interop.accelerate import prepare

accelerate = pytest.importorskip("accelerate")


@pytest.fixture
def accelerator():
    return accelerate.Accelerator(cpu=True)


def test_a_plain_prepare_warns_at_the_users_line_and_names_our_call(accelerator):
    with pytest.warns(UserWarning, match=r"seed=.*stoker\.interop\.accelerate\.prepare") as caught:
        accelerator.prepare(torch.nn.Linear(1, 1), stoker.DataLoader(range(4), seed=0))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_looking_at_a_loader_does_not_warn():
    assert dict(inspect.getmembers(stoker.DataLoader(range(4))))["_is_accelerate_prepared"] is False


@pytest.mark.filterwarnings("error:accelerator.prepare")
def test_a_prepared_loader_passes_for_torchs_and_still_resumes(accelerator, tmp_path):
    loader = prepare(accelerator, stoker.DataLoader(range(8), 2, shuffle=True, seed=0))
    assert isinstance(loader, torch.utils.data.DataLoader) and loader.batch_size == 2  # For DeepSpeed.
    assert loader.multiprocessing_context is None
    assert accelerator.prepare(loader) is loader

    batches = iter(loader)
    next(batches)
    accelerator.save_state(tmp_path)
    rest = [batch.tolist() for batch in batches]
    accelerator.load_state(tmp_path)
    assert len(rest) == 3 and [batch.tolist() for batch in loader] == rest


@pytest.mark.parametrize("version", ["1.9.0", "0.34.2", "1.2.0.dev0"])
def test_a_release_that_is_too_old_is_refused_at_once(accelerator, monkeypatch, version):
    monkeypatch.setattr(accelerate, "__version__", version)
    with pytest.raises(ImportError, match=f"accelerate 1.10 or newer, and this is {version}"):
        prepare(accelerator, stoker.DataLoader(range(4)))


def test_the_extras_state_the_bounds_that_are_checked():
    project = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text())["project"]
    for name, version in OLDEST.items():
        assert f"{name}>={version}" in project["optional-dependencies"][name]
