"""Where the batches of a remote Arrow file lie, from the headers of its messages alone.

pyarrow tells a batch's rows only once it has read the batch. The headers are FlatBuffers, and the numbers of
their fields come from Message.fbs and File.fbs in Arrow's specification.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker.datasets.indexed.files import File
from stoker.storage.remote.client import Span

_MAGIC, _CONTINUATION = b"ARROW1", b"\xff" * 4
_DICTIONARY, _RECORD_BATCH = 2, 3
_PREFIX, _TAIL = 8, 10
# Past smaller batches it is quicker to read on, by this much at a time, than to make a request for each.
_WORTH_SKIPPING, _READ_ON = 1 << 16, 1 << 22
_SAMPLED_BUFFERS = 8


class Layout(NamedTuple):
    """Plain data, as an index keeps it."""

    is_stream: bool
    #: A stream's first message, or a file's footer.
    schema: Span
    #: The start, the end, the id, and whether it adds to the last one of that id.
    dictionaries: list[tuple[int, int, int, bool]]
    batches: list[Span]

    def needed_for(self, block: int) -> list[Span]:
        """In the order of the file."""
        batch = self.batches[block]
        current: dict[int, list[Span]] = {}
        for start, stop, number, adds in self.dictionaries:
            if self.is_stream and start > batch[0]:
                break
            if self.is_stream and not adds:
                current.pop(number, None)
            current.setdefault(number, []).append((start, stop))
        spans = [self.schema, batch, *(span for spans in current.values() for span in spans)]
        return sorted((start, stop) for start, stop in spans)


class _Table:
    """One table of a FlatBuffer, by the place of a reference to it."""

    def __init__(self, data: bytes, reference: int) -> None:
        self._data = data
        self._start = reference + self._at("I", reference)

    def _at(self, code: str, place: int) -> int:
        return int(struct.unpack_from(f"<{code}", self._data, place)[0])

    def place(self, field: int) -> int:
        """0 for a field that is left out."""
        fields, slot = self._start - self._at("i", self._start), 4 + 2 * field
        offset = self._at("H", fields + slot) if slot < self._at("H", fields) else 0
        return offset and self._start + offset

    def number(self, field: int, code: str) -> int:
        return (place := self.place(field)) and self._at(code, place)

    def table(self, field: int) -> "_Table":
        return _Table(self._data, self.place(field))

    def structs(self, field: int, code: str) -> list[Any]:
        if not (place := self.place(field)):
            return []
        place += self._at("I", place)
        size = self._at("I", place) * struct.calcsize(code)
        return list(struct.iter_unpack(code, self._data[place + 4 : place + 4 + size]))


class _Message(NamedTuple):
    start: int
    body: int
    stop: int
    kind: int
    header: _Table


def _framing(data: bytes) -> tuple[int, int]:
    """Where a message's header starts and ends. Before Arrow 0.15 its length came first."""
    start = _PREFIX if data.startswith(_CONTINUATION) else 4
    return start, start + int.from_bytes(data[start - 4 : start], "little")


def _message(file: File, start: int, data: bytes) -> _Message:
    first, length = _framing(data)
    table = _Table(data, first)
    stop = start + length + table.number(3, "q")
    if not start + length <= stop <= file.size:
        raise OSError(f"the message at byte {start} does not end within the file")
    return _Message(start, start + length, stop, table.number(1, "B"), table.table(2))


def _stream_messages(file: File) -> Iterator[_Message]:
    start, ahead, held_from, held = 0, 512, 0, b""

    def read(size: int) -> bytes:
        nonlocal held_from, held
        if start + size > held_from + len(held):
            held_from, held = start, file.read(start, min(start + max(size, ahead), file.size))
        return held[start - held_from : start - held_from + size]

    while start < file.size:
        first, length = _framing(read(_PREFIX))
        if first == length:
            return
        if start + length > file.size:
            raise OSError(f"the message at byte {start} does not end within the file")
        yield (message := _message(file, start, read(length)))
        is_small = message.kind == _RECORD_BATCH and message.stop - start < _WORTH_SKIPPING
        start, ahead = message.stop, min(2 * ahead + length, _READ_ON) if is_small else length


def _file_messages(file: File) -> tuple[Span, list[_Message]]:
    """Also gives the footer's place."""
    tail = file.read(max(file.size - _TAIL, 0), file.size)
    start = file.size - _TAIL - int.from_bytes(tail[:4], "little")
    if start < 0 or not tail.endswith(_MAGIC):
        raise OSError("it has no footer, so it may have been cut short")
    footer = _Table(file.read(start, file.size), 0)
    blocks = footer.structs(2, "<qi4xq") + footer.structs(3, "<qi4xq")
    spans = [(offset, offset + length) for offset, length, _ in blocks]
    if not all(0 <= first < stop <= start for first, stop in spans):
        raise OSError("its footer is damaged")
    headers = zip(spans, file.read_spans(spans), strict=True)
    return (start, file.size), [_message(file, span[0], data) for span, data in headers]


def _expansion(file: File, batch: _Message) -> float:
    """How much larger it is in memory. A compressed buffer starts with its full size, or -1 if it has it."""
    buffers = sorted(batch.header.structs(2, "<qq"), key=lambda buffer: -buffer[1])[:_SAMPLED_BUFFERS]
    buffers = [(batch.body + at, size) for at, size in buffers if at >= 0 and size >= 8]
    if not (batch.header.place(3) and buffers):
        return 1.0
    full = file.read_spans([(at, at + 8) for at, _ in buffers])
    unpacked = sum(max(int.from_bytes(each, "little", signed=True), 0) for each in full)
    return max(unpacked / sum(size for _, size in buffers), 1.0)


def find_layout(file: File) -> tuple[Layout, list[tuple[int, int]]]:
    """Also gives the rows of each batch, and about how many bytes it takes in memory."""
    try:
        if is_stream := not file.size or file.read(0, len(_MAGIC)) != _MAGIC:
            messages = list(_stream_messages(file))
            schema = 0, messages[0].stop if messages else 0
        else:
            schema, messages = _file_messages(file)
        dictionaries = [
            (each.start, each.stop, each.header.number(0, "q"), bool(each.header.number(2, "B")))
            for each in messages
            if each.kind == _DICTIONARY
        ]
        batches = [each for each in messages if each.kind == _RECORD_BATCH]
        factor = _expansion(file, max(batches, key=lambda each: each.stop - each.body)) if batches else 1
        sizes = [(each.header.number(0, "q"), int((each.stop - each.body) * factor)) for each in batches]
        if not all(0 <= number < 1 << 48 for pair in sizes for number in pair):
            raise OSError("the header of a record batch is damaged")
    except struct.error:
        raise OSError("the header of a message is damaged") from None
    return Layout(is_stream, schema, dictionaries, [(each.start, each.stop) for each in batches]), sizes
