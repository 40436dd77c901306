"""Which documents share a row. Checkpoints continue by these rows, so the choice may not change."""

import bisect
import itertools
from collections import deque

# A row's last tokens are chosen with care: about this many documents' worth, from this many candidates.
_CHOSEN, _CANDIDATES = 24, 160


def pack(sizes: list[int], length: int) -> list[list[int]]:
    """The numbers of the documents in each row. No size may be more than `length`.

    Long documents go first, each where it fits best. Short ones then fill each row, as exactly as they can.
    """
    long = [number for number, size in enumerate(sizes) if size > length // 4]
    short = deque(number for number, size in enumerate(sizes) if size <= length // 4)
    careful = _CHOSEN * sum(sizes[number] for number in short) // max(len(short), 1)
    rows = sorted(_best_fit(long, sizes, length))
    for row in rows:
        _fill(row, length - sum(sizes[number] for number in row), short, sizes, careful)
    while short:
        rows.append([short.popleft()])
        _fill(rows[-1], length - sizes[rows[-1][0]], short, sizes, careful)
    return rows


def _best_fit(numbers: list[int], sizes: list[int], length: int) -> list[list[int]]:
    rows: list[list[int]] = []
    rooms: list[tuple[int, int]] = []
    for number in sorted(numbers, key=sizes.__getitem__, reverse=True):
        place = bisect.bisect_left(rooms, (sizes[number], 0))
        if place == len(rooms):
            rows.append([])
        room, row = rooms.pop(place) if place < len(rooms) else (length, len(rows) - 1)
        rows[row].append(number)
        if room > sizes[number]:
            bisect.insort(rooms, (room - sizes[number], row))
    return rows


def _fill(row: list[int], room: int, waiting: deque[int], sizes: list[int], careful: int) -> None:
    while waiting and room - sizes[waiting[0]] > careful:
        room -= sizes[waiting[0]]
        row.append(waiting.popleft())
    while room and (gained := _fill_exactly(row, room, waiting, sizes)):
        room -= gained


def _fill_exactly(row: list[int], room: int, waiting: deque[int], sizes: list[int]) -> int:
    """Move into the row those of the first waiting documents that best fill `room`. Return their sum."""
    # Bit `n` of `sums` says whether some of the documents so far have `n` tokens together.
    sums, mask, history = 1, (2 << room) - 1, []
    for number in itertools.islice(waiting, _CANDIDATES):
        history.append(sums)
        if sizes[number] <= room:
            sums |= sums << sizes[number] & mask
            if sums >> room:
                break
    total = missing = sums.bit_length() - 1
    if total:
        for number, before in reversed([(waiting.popleft(), before) for before in history]):
            if before >> missing & 1:
                waiting.appendleft(number)
            else:
                row.append(number)
                missing -= sizes[number]
    return total
