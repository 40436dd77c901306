"""The cache on disk gives right data, whatever has happened to it."""

import multiprocessing
import os
import random
import threading

import pytest
from loader_helpers import KILLED

from stoker.storage.disk import DiskCache


def content(key):
    rng = random.Random(key)
    return rng.randbytes(rng.randrange(20_000))


def entries(folder):
    return sorted(path for path in folder.glob("stoker-v1/*/*"))


def never():
    raise AssertionError("The entry should have been in the cache.")


def churn(folder, seed, rounds, begun=None):
    cache, rng = DiskCache(folder, 200_000), random.Random(seed)
    for round in range(rounds):
        key = str(rng.randrange(60))
        assert cache.get(key, lambda: content(key)) == content(key)  # noqa: B023
        if begun and round == 20:
            begun.send(None)


def test_an_entry_is_its_bytes_and_a_checksum_and_lasts_into_the_next_run(tmp_path):
    DiskCache(tmp_path).get("a", lambda: b"plain bytes")
    assert [path.read_bytes()[:-4] for path in entries(tmp_path)] == [b"plain bytes"]
    assert DiskCache(tmp_path).get("a", never) == b"plain bytes"


def test_the_budget_drops_what_was_used_longest_ago_and_nothing_of_the_users(tmp_path):
    cache = DiskCache(tmp_path, 10 * 4096)
    (mine := tmp_path / "stoker-v1" / "notes.txt").write_text("mine")
    for number in range(30):
        cache.get(str(number), lambda: bytes(4000))
        assert cache.get("0", never) == bytes(4000)
        os.utime(cache._path(str(number)), (number, number)) if number else None
        assert len(entries(tmp_path)) <= 10
    assert cache.peek("29") and not cache.peek("1") and mine.exists()
    assert cache.get("large", lambda: bytes(10**5)) == bytes(10**5)
    assert cache.peek("29") and not cache.peek("large")


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "grow", "zero", "swap"])
def test_a_damaged_entry_is_fetched_again_and_mended(tmp_path, damage):
    cache = DiskCache(tmp_path)
    for key in "ab":
        cache.get(key, lambda: content(key))  # noqa: B023
    (tmp_path / "stoker-v1" / "used").write_text("nonsense")
    stored = [path.read_bytes() for path in entries(tmp_path)]
    for path, data, other in zip(entries(tmp_path), stored, reversed(stored), strict=True):
        flipped = bytes([data[0] ^ 1]) + data[1:]
        damaged = {"flip": flipped, "cut": data[:-9], "empty": b"", "grow": data + b"x", "swap": other}
        path.write_bytes(damaged.get(damage, bytes(len(data))))
    for key in "ab":
        assert cache.get(key, lambda: content(key)) == cache.get(key, never) == content(key)  # noqa: B023


def test_jobs_that_share_it_and_are_killed_leave_right_data_within_the_budget(tmp_path):
    steady = multiprocessing.Process(target=churn, args=(tmp_path, 0, 400))
    steady.start()
    for seed in range(1, 6):
        ours, theirs = multiprocessing.Pipe()
        victim = multiprocessing.Process(target=churn, args=(tmp_path, seed, 10**6, theirs))
        victim.start()
        assert ours.poll(60)
        victim.kill()
        victim.join()
        assert victim.exitcode == KILLED
    steady.join()
    assert steady.exitcode == 0
    churn(tmp_path, 9, 100)
    assert sum(path.stat().st_size for path in entries(tmp_path)) <= 200_000


def test_of_many_who_want_an_entry_one_fetches_it(tmp_path):
    cache, start, fetches = DiskCache(tmp_path), threading.Barrier(8), []

    def want():
        start.wait()
        cache.get("a", lambda: fetches.append(threading.Event().wait(0.02)) or b"data")

    threads = [threading.Thread(target=want) for _ in range(8)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert len(fetches) == 1


@pytest.mark.posix
def test_a_full_disk_gives_a_warning_and_right_data(tmp_path):
    def run():
        import resource

        cache = DiskCache(tmp_path)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # Writes fail as they do on a full disk.
        with pytest.warns(UserWarning, match="Cannot write to the cache"):
            assert cache.get("a", lambda: bytes(5000)) == bytes(5000)

    process = multiprocessing.Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert entries(tmp_path) == []


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"Cannot keep a cache in .*file.*cache_dir="):
        DiskCache(tmp_path / "file")
