"""The core refuses what would take it outside a buffer. tests/indexed checks the values."""

import numpy as np
import pytest

from stoker.core.tokens import mark_documents, pack_rows


def batch(rows=2, length=4):
    return np.zeros((rows, length), np.int64)


@pytest.mark.parametrize(
    "pieces",
    [
        [[2, 0, 3]],
        [[-1, 0, 3]],
        [[0, -1, 3]],
        [[0, 3, 3]],
        [[0, 0, 7]],
        [[0, 0, 3]] * 2,
        [[0, 0, 4], [1, 0, 3]],
    ],
)
def test_a_piece_outside_its_document_or_its_row_is_refused(pieces):
    tokens = np.arange(6)
    with pytest.raises(ValueError, match="outside its document or its row"):
        pack_rows(tokens, tokens, np.array(pieces), 0, -100, batch(), batch(), batch())


def test_buffers_of_the_wrong_size_or_type_are_refused():
    for dtype in ("f8", ">u2"):
        with pytest.raises(TypeError, match="little-endian integers"):
            pack_rows(*[np.zeros(4, dtype)] * 2, np.array([[0, 0, 4]]), 0, -100, batch(), batch(), batch())
    with pytest.raises(ValueError, match="one shape"):
        mark_documents(batch(), 0, -100, batch(), batch(1))


def test_unaligned_tokens_are_read():
    tokens = np.frombuffer(b"x" + np.arange(4, dtype="<u4").tobytes(), "<u4", offset=1)
    pack_rows(tokens, tokens, np.array([[0, 0, 4]]), 0, -100, out := batch(1), batch(1), batch(1))
    assert out.tolist() == [[0, 1, 2, 3]]
