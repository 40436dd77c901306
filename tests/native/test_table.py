import csv
import io
import itertools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stoker import _native


def parse(text, is_numeric, delimiter=",", mark="."):
    content = np.frombuffer(text.encode(), np.uint8).copy()
    out = np.empty((sum(is_numeric), _native.count_lines(content)))
    found = _native.parse_table(content, delimiter, mark, True, is_numeric, ["", "na"], out)
    if found is None:
        return None
    count, texts, _ = found
    numbers = iter(out[:, :count].tolist())
    strings = (
        [letters[start:end].decode() for start, end in itertools.pairwise(ends)]
        for offsets, letters in texts
        for ends in [np.frombuffer(offsets, np.int64)]
    )
    return [next(numbers if numeric else strings) for numeric in is_numeric]


@pytest.mark.parametrize("mark", ".,")
def test_every_number_is_the_nearest_double(mark):
    rng = np.random.default_rng(0)
    digits = ["".join(map(str, rng.integers(0, 10, count))) for count in rng.integers(1, 24, 5000)]
    cells = [f"{text[:cut]}.{text[cut:]}" for text in digits for cut in [rng.integers(len(text) + 1)]]
    cells += [f"0.{text}" for text in digits] + [f"-{text}" for text in digits]
    cells += map(repr, (rng.normal(size=3000) * 10.0 ** rng.integers(-30, 30, 3000)).tolist())
    cells += ["9007199254740993", "9007199254740993.001", "4503599627370496.5", "0.", "0.0000000000000000"]
    assert parse("\n".join(cells).replace(".", mark), [True], ";", mark) == [list(map(float, cells))]


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*'0123.,,"" \n\r-eé', "NA", "\r\n", "1,", "a\n"]), max_size=12).map("".join))
@example('1,"a""b"\r\n\r\n NA ,""\n"2",x"y')
def test_any_text_is_refused_or_read_as_the_csv_module_reads_it(text):
    if (found := parse(text, [True, False])) is None:
        return
    lines = [line for line in io.StringIO(text, newline="") if line.strip(", \r\n")]
    rows = list(csv.reader(lines))
    numbers = [np.nan if cell.strip() in ("", "NA") else float(cell) for cell, _ in rows]
    assert np.array_equal(found[0], numbers, equal_nan=True)
    assert [cell.strip() for cell in found[1]] == [cell.strip() for _, cell in rows]


@pytest.mark.parametrize(
    "text", ["1", "1,a,b", "x,a", "1 2,a", '1,"a', '1,"a"b', '1,"a\nb"', "1e999,a", "-,a"]
)
def test_what_is_not_plain_is_refused(text):
    assert parse("5,a\n", [True, False]) == [[5], ["a"]]
    assert parse("5,a\n" + text, [True, False]) is None


def test_no_more_rows_are_written_than_there_is_room_for():
    text = np.frombuffer(b"1\n2\n3\n", np.uint8)
    assert _native.parse_table(text, ",", ".", False, [True], [], np.empty((1, 2))) is None
    with pytest.raises(ValueError, match="a row for each"):
        _native.parse_table(text, ",", ".", False, [True, True], [], np.empty((1, 9)))
