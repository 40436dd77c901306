"""Seeds, and the generators that they go into."""

import base64
import hashlib
import random
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from stoker.base.generators import Search, fingerprint, get_state, seed_generator, set_state
from stoker.compat.random_owners import is_albumentations, make_lazy_generator

_LOW_WORD = 0xFFFFFFFF
_NAMES_A_TRANSFORM = re.compile(r"(transform|aug|tfm)[^.]*$", re.IGNORECASE)


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed that is a function of the parts alone. Checkpoints rely on it never changing."""
    digest = hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def seed_globals(seed: int) -> None:
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would reseed the GPUs too.
    random.seed(seed)
    # The same words would give NumPy the very numbers that `random` gives.
    np.random.seed([seed >> 32, seed & _LOW_WORD, 1])


def seed_as_torch_worker(base_seed: int, worker: int) -> None:
    torch.default_generator.manual_seed(base_seed + worker)
    random.seed(base_seed + worker)
    np.random.seed(np.random.SeedSequence([worker, base_seed & _LOW_WORD, base_seed >> 32]).generate_state(4))


def save_globals() -> tuple[Any, ...]:
    return torch.get_rng_state(), random.getstate(), np.random.get_state(legacy=False)


def restore_globals(saved: tuple[Any, ...]) -> None:
    torch.set_rng_state(saved[0])
    random.setstate(saved[1])
    np.random.set_state(saved[2])


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """Leave the trainer's generators as they were, whatever the block does to them."""
    saved = save_globals()
    try:
        yield
    finally:
        restore_globals(saved)


class OwnedGenerators:
    """The generators of a dataset, its transforms and its collator, which `seed=` seeds for each batch."""

    def __init__(self, dataset: Any, collate_fn: Any) -> None:
        self._owners = {"dataset": dataset, "collate_fn": collate_fn}
        self._is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
        self._has_loaded = False
        self._find()

    def _find(self) -> None:
        self._search = Search(self._owners, _enter_all)
        self.found = self._search.generators
        if self._is_stream and self.found:
            # A stream's workers often draw alike on purpose, to agree on the order that they then split.
            ordering = Search({"dataset": self._owners["dataset"]}, _enter_no_transform).generators.values()
            self.found = {path: one for path, one in self.found.items() if one not in ordering}
        # Generators that start alike get one seed: that is how some pair an image with its mask.
        first_alike: dict[Any, str] = {}
        self._labelled = [
            (one, first_alike.setdefault(fingerprint(one), path)) for path, one in self.found.items()
        ]

    def seed(self, seed: int) -> None:
        for generator, label in self._labelled:
            seed_generator(generator, derive_seed(seed, label))

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Leave the generators as they were, since the trainer may draw from them too."""
        saved = [(generator, get_state(generator)) for generator in self.found.values()]
        try:
            yield
        finally:
            for generator, state in saved:
                set_state(generator, state)

    def find_new(self) -> bool:
        """After a batch: whether loading it made generators, whose draws `seed` has then missed."""
        first, self._has_loaded = not self._has_loaded, True
        if not (first or self._search.is_outdated()):
            return False
        before = self.found
        self._find()
        if first:  # It may have replaced one that another process made.
            return any(before.get(path) is not one for path, one in self.found.items())
        return not self.found.keys() <= before.keys()


def _enter_all(path: str, value: Any) -> bool:
    make_lazy_generator(value)  # A stream's first batch cannot be loaded again once it turns up.
    return True


def _enter_no_transform(path: str, value: Any) -> bool:
    is_step = callable(value) or type(value) in (list, tuple)
    return not (is_albumentations(value) or (is_step and _NAMES_A_TRANSFORM.search(path)))


def generator_state(generator: Any) -> Any:
    """The state of a generator of any kind, as plain data."""
    state = get_state(generator)
    if isinstance(generator, torch.Generator):
        return base64.b85encode(zlib.compress(state.numpy().tobytes())).decode()
    return plain(state)


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        state = torch.frombuffer(bytearray(zlib.decompress(base64.b85decode(state))), dtype=torch.uint8)
    elif isinstance(generator, random.Random):
        state = (state[0], tuple(state[1]), state[2])
    set_state(generator, state)


def plain(value: Any) -> Any:
    """Turn NumPy's and torch's numbers into Python's, which a checkpoint can hold."""
    if type(value) is int:
        return value
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | range):
        return [plain(item) for item in value]
    return tuple(map(plain, value)) if isinstance(value, tuple) else value
