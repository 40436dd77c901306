import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker import DataLoader
from stoker.datasets import TokenDataset


def positions_in(window, end):
    positions = [0]
    for token in window[:-1]:
        positions.append(0 if token == end else positions[-1] + 1)
    return positions


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 40), max_size=3),
    st.integers(1, 9),
    st.integers(0, 8),
    st.sampled_from(["u1", "<u2", ">u4", "i8"]),
)
def test_windows_and_positions_follow_the_files(tmp_path_factory, sizes, length, overlap, dtype):
    folder, overlap, windows = tmp_path_factory.mktemp("tokens"), overlap % length, []
    for number, size in enumerate([20, *sizes]):
        tokens = np.random.default_rng(number).integers(0, 6, size).astype(dtype)
        np.save(folder / f"{number}.npy", tokens) if number % 2 else tokens.tofile(folder / f"{number}.bin")
        windows += [tokens[n : n + length].tolist() for n in range(0, size - length + 1, length - overlap)]
    plain = TokenDataset(folder, length, dtype, overlap=overlap)
    assert [window.tolist() for window in pickle.loads(pickle.dumps(plain))] == windows
    order = list(reversed(range(len(windows))))
    loader = DataLoader(
        TokenDataset(folder, length, dtype, overlap=overlap, eos_token_id=0), 1000, sampler=order
    )
    (batch,) = loader
    assert batch["input_ids"].tolist() == windows[::-1]
    assert batch["position_ids"].tolist() == [positions_in(window, 0) for window in windows[::-1]]
    assert torch.equal(batch["labels"], batch["input_ids"].where(batch["position_ids"] > 0, -100))
    assert loader.dataset[1]["position_ids"].tolist() == positions_in(windows[1], 0)
    assert {plain[0].dtype, batch["input_ids"].dtype, batch["position_ids"].dtype} == {torch.int64}
    assert loader.explain().fused
    assert not loader.explain().usage.failures


def test_with_an_overlap_of_one_every_token_is_a_target_once(tmp_path):
    np.arange(65_000, 65_401, dtype=np.uint16).tofile(tmp_path / "a.bin")
    loader = DataLoader(TokenDataset(tmp_path, 11, torch.uint16, overlap=1), 8, shuffle=True, num_workers=2)
    assert sorted(torch.cat([batch[:, 1:] for batch in loader]).flatten().tolist()) == list(
        range(65_001, 65_401)
    )


def test_headers_give_the_type_and_are_no_tokens(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(8, dtype=np.int32).reshape(2, 4))
    header = np.array([20240520, 1, 4, *[0] * 253], np.int32)
    (tmp_path / "b.bin").write_bytes(header.tobytes() + np.arange(8, 12, dtype=np.uint16).tobytes())
    assert torch.stack(list(TokenDataset(tmp_path, 4))).flatten().tolist() == list(range(12))


def test_files_that_do_not_fit_are_errors(tmp_path):
    (tmp_path / "odd.bin").write_bytes(bytes(10))
    np.save(tmp_path / "floats.npy", np.zeros(9))
    np.save(tmp_path / "columns.npy", np.zeros((3, 4), int).T)
    np.save(tmp_path / "whole.npy", np.zeros(9, np.int16))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "whole.npy").read_bytes()[:-2])
    for name, length, dtype, message in [
        ("odd.bin", 2, "uint32", r"odd\.bin has 10 bytes, which is no whole number of uint32"),
        ("odd.bin", 2, None, 'dtype="uint16"'),
        ("odd.bin", 2, "float16", "integers"),
        ("odd.bin", 6, "uint16", "No file fills a window"),
        ("floats.npy", 2, None, "holds float64"),
        ("columns.npy", 2, None, "column by column"),
        ("whole.npy", 2, "uint32", "says that it holds int16"),
        ("cut.npy", 2, None, "cut short"),
    ]:
        with pytest.raises(ValueError, match=message):
            TokenDataset(tmp_path / name, length, dtype)
    with pytest.raises(ValueError, match="overlap"):
        TokenDataset(tmp_path / "whole.npy", 2, overlap=2)
