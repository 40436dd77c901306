import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

from stoker.storage.slots import Slots


def content(block):
    return bytes([block]) * (1 + block**4)


def visit_at_random(slots, seed):
    rng = random.Random(seed)
    for _ in range(60):
        wanted, got = rng.sample(range(20), rng.randint(1, 7)), []
        slots.visit(
            wanted,
            content,
            lambda _, data: data,
            lambda held, got=got: got.extend((block, data.tobytes()) for block, data in held.items()),
        )
        assert sorted(got) == [(block, content(block)) for block in sorted(wanted)]


def in_threads(slots, seed):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(visit_at_random, [slots] * 2, [seed, seed + 100]))


def test_threads_and_processes_that_compete_for_few_slots_each_get_the_right_bytes():
    slots = Slots(4)
    visit_at_random(slots, 0)
    others = [multiprocessing.Process(target=in_threads, args=(slots, seed)) for seed in (1, 2)]
    for process in others:
        process.start()
    in_threads(slots, 3)
    for process in others:
        process.join()
        assert process.exitcode == 0
