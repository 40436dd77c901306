"""What earlier releases stored opens, and goes on as their undisturbed runs did. See record.py."""

import contextlib
import gzip
import io
import pickle
from pathlib import Path

import pytest
import torch
from rank_helpers import forked_ranks
from stored import runs

RELEASES = sorted(Path(__file__).parent.glob("*.pt.gz"))

pytestmark = pytest.mark.filterwarnings("ignore:.*replay")


@pytest.fixture(scope="module", params=RELEASES, ids=lambda file: file.name)
def stored(request, tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("stored")):
        runs.lay_out()
        yield torch.load(io.BytesIO(gzip.decompress(request.param.read_bytes())), weights_only=True)


def assert_same(found, expected):
    if isinstance(expected, torch.Tensor):  # Pixels may move by a level, and other draws move them by dozens.
        torch.testing.assert_close(found, expected, rtol=0, atol=1)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


def assert_resumes(make, checkpoints):
    for state, epochs in checkpoints:
        loader = make()
        loader.load_state_dict(state)
        assert all(epochs)
        assert_same([runs.samples(loader) for _ in epochs], epochs)


def test_a_release_is_stored():
    assert RELEASES


@pytest.mark.parametrize("name", runs.LOADERS | runs.UNSEEDED)
def test_a_checkpoint_continues_its_run(stored, name):
    assert_resumes((runs.LOADERS | runs.UNSEEDED)[name], stored["loaders"][name])


def keys_of(state, path=()):
    is_ours = isinstance(state, dict) and path[-1:] not in (("own",), ("sampler",))  # The user's keys.
    return {path}.union(*(keys_of(state[key], (*path, key)) for key in state)) if is_ours else {path}


@pytest.mark.parametrize("name", runs.LOADERS | runs.UNSEEDED)
def test_a_checkpoint_keeps_its_keys(stored, name):
    """Some keys have a default, so that a run which has lost one may go on as if nothing were wrong."""
    state, _ = stored["loaders"][name][0]
    loader = (runs.LOADERS | runs.UNSEEDED)[name]()
    loader.load_state_dict(state)
    batches = iter(loader)
    assert keys_of(state) <= keys_of(loader.state_dict())
    assert next(batches) is not None


def test_checkpoints_of_two_ranks_continue_their_runs(stored):
    def resume():
        for name, checkpoints in stored["ranks"][torch.distributed.get_rank()].items():
            assert_resumes(runs.ON_RANKS[name], checkpoints)

    forked_ranks(2, resume)


def test_batches_that_came_ahead_of_their_turn_do_not_come_again(stored):
    state, rest = stored["out of order"]
    assert state["progress"]["ahead"]
    assert_resumes(runs.out_of_order, [(state, [rest])])


def test_the_state_of_shards_continues_without_a_loader(stored):
    state, rest = stored["shards alone"]
    assert_resumes(runs.shards, [(state, [rest])])


@pytest.mark.parametrize("name", runs.PICKLED)
def test_a_pickle_gives_what_its_original_gave(stored, name):
    pickled, expected = stored["pickles"][name]
    assert_same(runs.samples(pickle.loads(pickled)), expected)
