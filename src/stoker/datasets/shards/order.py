"""Which samples of which shards one reader gets, in what order, and how far it has come."""

import hashlib
import itertools
import math
import struct
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from stoker.base.concurrency import in_threads
from stoker.datasets.shards.storage import Storage
from stoker.datasets.shards.tar import DamagedShard, RawSample, read_sample, read_samples
from stoker.storage.remote.urls import shown

#: Where a sample in the shuffle buffer came from: the number of its share, its start and its end.
REFERENCE = struct.Struct("<IQQ")
_SHARDS_AT_ONCE = 8


class Share(NamedTuple):
    """The samples of a shard whose number, modulo `turns`, is in `mine`."""

    url: str
    turns: int = 1
    mine: range = range(1)


@dataclass(slots=True)
class Position:
    """All that a pass needs to go on from where it is. Plain data."""

    #: Deals the shards out, so it is the same for all readers. None deals them in order.
    deal_key: int | None
    #: Orders this reader's shards and samples.
    own_key: int
    share: int = 0
    offset: int = 0
    #: How many samples of the share's shard lie before the offset.
    passed: int = 0
    draws: int = 0
    references: bytearray = field(default_factory=bytearray)


def mix(*numbers: int) -> int:
    """Random bits that depend on nothing but the arguments."""
    text = b"%d," * len(numbers) % numbers
    return int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())


def deal(urls: Sequence[str], reader: int, readers: int, position: Position) -> list[Share]:
    """Give each reader the same number of whole shards, and an equal part of those left over."""
    key = position.deal_key
    order = list(range(len(urls)))
    if key is not None:
        order.sort(key=lambda shard: mix(key, shard))
    spare = len(order) % readers
    whole = len(order) - spare
    shares = [Share(urls[shard]) for shard in order[reader:whole:readers]]
    # The spare shards are cut into slices, laid end to end and divided. A reader's run spans two at most.
    turns, run = (count // math.gcd(readers, spare) for count in (readers, spare))
    for place, slices in itertools.groupby(range(reader * run, (reader + 1) * run), lambda n: n // turns):
        mine = [number % turns for number in slices]
        shares.append(Share(urls[order[whole + place]], turns, range(mine[0], mine[-1] + 1)))
    if key is not None:
        shares = [shares[n] for n in sorted(range(len(shares)), key=lambda n: mix(position.own_key, -1, n))]
    return shares


#: A sample with the number of its share.
Found = tuple[int, RawSample]
#: Failures are yielded like samples, since raising one would end the pass.
Failed = tuple[int, OSError]


@dataclass(slots=True)
class Pass:
    """One reader's way through its shares. `position` is up to date whenever a sample comes out."""

    shares: list[Share]
    position: Position
    buffer_size: int
    storage: Storage
    wanted: Callable[[str], bool]
    dotted_keys: bool = False

    def samples(self) -> Generator[Found | Failed, None, None]:
        position, references = self.position, self.position.references
        with closing(self._scan()) as source:
            if self.buffer_size == 0:
                yield from source
                return
            buffer, failures = self._refill()
            yield from failures
            while True:
                while len(buffer) < self.buffer_size and (found := next(source, None)):
                    share, sample = found
                    if isinstance(sample, OSError):
                        yield share, sample
                        continue
                    buffer.append((share, sample))
                    references += REFERENCE.pack(share, sample.start, sample.end)
                if not buffer:
                    return
                slot = mix(position.own_key, position.draws) % len(buffer)
                position.draws += 1
                size = REFERENCE.size
                references[slot * size : (slot + 1) * size] = references[-size:]
                del references[-size:]
                buffer[slot], buffer[-1] = buffer[-1], buffer[slot]
                yield buffer.pop()

    def _scan(self) -> Generator[Found | Failed, None, None]:
        position = self.position
        while position.share < len(self.shares):
            number = position.share
            share = self.shares[number]
            try:
                for sample in self._read_on(share):
                    yield number, sample
            except OSError as error:
                lost = f"the samples after its first {position.passed} are lost"
                self._leave(number)
                # Every reader of a shared shard meets the same damage: one speaks for all.
                if share.mine.start == 0 or not isinstance(error, DamagedShard):
                    yield number, _unreadable(error, share.url, lost)
            else:
                self._leave(number)

    def _read_on(self, share: Share) -> Iterator[RawSample]:
        position = self.position
        number, first = position.share, position.passed

        def wanted(count: int, suffix: str) -> bool:
            return (first + count) % share.turns in share.mine and self.wanted(suffix)

        with self.storage.open(share.url, position.offset) as file:
            for sample in read_samples(file, position.offset, wanted, dotted_keys=self.dotted_keys):
                is_mine = position.passed % share.turns in share.mine
                position.offset, position.passed = sample.end, position.passed + 1
                if sample.is_last:
                    self._leave(number)
                if is_mine:
                    yield sample

    def _leave(self, share: int) -> None:
        self.position.share, self.position.offset, self.position.passed = share + 1, 0, 0

    def _refill(self) -> tuple[list[Found], list[Failed]]:
        """Read the samples that a checkpoint's buffer refers to, going through each shard once."""
        references = self.position.references
        places = list(REFERENCE.iter_unpack(references))
        found: dict[tuple[int, int, int], Found] = {}
        spans: dict[int, list[tuple[int, int]]] = {}
        for number, start, end in sorted(places):
            spans.setdefault(number, []).append((start, end))

        def read(number: int) -> Failed | None:
            url = self.shares[number].url
            try:
                with self.storage.open(url, only=spans[number]) as file:
                    for start, end in spans[number]:
                        sample = read_sample(file, start, end, self.wanted, self.dotted_keys)
                        found[number, start, end] = number, sample
            except OSError as error:
                return number, _unreadable(
                    error, url, "its samples in the checkpoint's shuffle buffer are lost"
                )
            return None

        failures = list(filter(None, in_threads(read, spans, _SHARDS_AT_ONCE)))
        references[:] = b"".join(REFERENCE.pack(*place) for place in places if place in found)
        return [found[place] for place in places if place in found], failures


def _unreadable(cause: OSError, url: str, lost: str) -> OSError:
    kinds = (FileNotFoundError, PermissionError, ConnectionError)
    kind = next((kind for kind in kinds if isinstance(cause, kind)), OSError)
    why = "it does not exist" if kind is FileNotFoundError else str(cause).rstrip(".")
    error = kind(
        f'Cannot read the shard {shown(url)}: {why}. Restore it, or give the loader on_error="skip": '
        f"then {lost}."
    )
    error.__cause__ = cause
    return error
