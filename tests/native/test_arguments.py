import numpy as np
import pytest
from native import core

from stoker import _native

PIXELS = np.zeros((4, 4, 3), np.uint8)


def destination(shape=(1, 4, 4, 3), dtype=np.uint8):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    "changed",
    [
        {"images": (None,)},
        {"images": ("photo.jpg",)},
        {"images": (PIXELS.astype(np.int16),)},
        {"images": (PIXELS[..., :2],)},
        {"images": (PIXELS[:0],)},
        {"images": (PIXELS[0, 0],)},
        {"images": (PIXELS[:3],)},
        {"images": (PIXELS, PIXELS)},
        {"images": (_native.File.__new__(_native.File),)},
        {"programs": core.programs(count=2)},
        {"programs": np.zeros((1, 1, 3))},
        {"programs": core.programs((99,))},
        {"output": core.as_bytes(1)},
        {"out": destination(dtype=np.float32)},
        {"out": destination((1, 4, 8, 3))[:, :, ::2]},
        {"out": np.frombuffer(bytes(48), np.uint8).reshape(1, 4, 4, 3)},
    ],
)
@pytest.mark.filterwarnings("ignore:nanobind")
def test_arguments_that_do_not_fit_are_refused(changed):
    good = {
        "images": (PIXELS,),
        "programs": core.programs(),
        "output": core.as_bytes(3),
        "out": destination(),
    }
    _native.render(**good)
    with pytest.raises((TypeError, ValueError, RuntimeError)):
        _native.render(**good | changed)


def test_a_table_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="256 results"):
        _native.Output(bytes(256), 4, False, [0], [1])


def test_rows_count_from_either_end_and_no_further():
    array = np.arange(5, dtype=np.uint8).reshape(5, 1, 1)
    out = destination((2, 1, 1, 1))
    rest = core.programs(count=2), core.as_bytes(1), out
    _native.render_rows(array, np.array([-5, 4]), *rest)
    assert out.ravel().tolist() == [0, 4]
    for index in (5, -6):
        with pytest.raises(IndexError, match=f"{index} is out of range for 5"):
            _native.render_rows(array, np.array([0, index]), *rest)


@pytest.mark.usefixtures("each_kernel_set")
def test_programs_of_wild_numbers_run_or_are_refused(rng):
    wild = [-1, -7, 0.5, 33, 255, 256, 2**20 + 1, 2**31, -(2**31), 1e11, 1e300, np.inf, np.nan]
    outcomes = set()
    for _ in range(3000):
        program = rng.integers(0, 4, (3, _native.INSTRUCTION_SIZE)).astype(float)
        program[:, 0] = rng.integers(15, size=3)
        program[rng.integers(3, size=2), rng.integers(8, size=2)] = rng.choice(wild, 2)
        try:
            outcomes.add(
                core.run(core.noise(rng, most=9), (5, 5, 3), *program, (core.WINDOW, 0, 0, 5, 5)).shape
            )
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {(5, 5, 3), "refused"}
