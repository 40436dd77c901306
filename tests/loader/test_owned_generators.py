"""With `seed=`, the generators that a dataset, a transform or a collator owns repeat too."""

import copy
import functools
import itertools
import random

import numpy as np
import pytest
import torch

import stoker
from stoker import DataLoader

pytestmark = pytest.mark.filterwarnings("error:.*cannot seed")

KINDS = {
    "numpy": np.random.default_rng,
    "philox": lambda: np.random.Generator(np.random.Philox()),
    "legacy numpy": np.random.RandomState,
    "legacy numpy on PCG64": lambda: np.random.RandomState(np.random.PCG64()),
    "python": random.Random,
    "torch": lambda: torch.Generator().manual_seed(random.getrandbits(32)),
}
MODULE_RNG = random.Random()


def draw(generator):
    if isinstance(generator, torch.Generator):
        return torch.rand((), generator=generator, dtype=torch.float64).item()
    return generator.random()


class Calls:
    """A dataset whose samples are what its transform draws."""

    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.transform()


class Attribute:
    def __init__(self, generator):
        self.generator = generator

    def __call__(self):
        return draw(self.generator)


class Slot:
    __slots__ = ("__generator", "empty")

    def __init__(self, generator):
        self.__generator = generator

    def __call__(self):
        return draw(self.__generator)


class Lazy:
    generator = None

    def __call__(self):
        if self.generator is None:
            self.generator = np.random.default_rng()
        return self.generator.random()


def class_attribute(generator):
    class Shared:
        rng = generator

        def __call__(self):
            return self.rng.random()

    return Shared()


def last_of_many(generator):
    steps = [*[float] * 100, Attribute(generator)]
    return lambda: steps[-1]()


HOLDERS = {
    "slot": Slot,
    "closure": lambda generator: lambda: generator.random(),
    "default": lambda generator: lambda rng=generator: rng.random(),
    "partial": lambda generator: functools.partial(draw, generator=generator),
    "bound method": lambda generator: Attribute(generator).__call__,
    "the generator's method": lambda generator: generator.random,
    "class attribute": class_attribute,
    "global": lambda _: lambda: sum(MODULE_RNG.random() for _ in "a"),
    "long list": last_of_many,
    "lazy": lambda _: Lazy(),
}


def values(loader):
    return [batch.tolist() for batch in loader]


def assert_repeats(make_loader):
    """On another worker count and across a resume, with no batch twice in two epochs."""
    inline, workers, stopped, resumed = make_loader(0), make_loader(2), make_loader(0), make_loader(0)
    expected = values(inline) + values(inline)
    assert len(set(map(str, expected))) == len(expected)
    assert values(workers) == expected[: len(inline)]
    head = values(itertools.islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    assert head + values(resumed) + values(resumed) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_generator_repeats(kind):
    assert_repeats(lambda n: DataLoader(Calls(Attribute(KINDS[kind]())), 3, num_workers=n, seed=1))


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_generator_is_found_wherever_it_is_kept(holder):
    assert_repeats(lambda n: DataLoader(Calls(HOLDERS[holder](random.Random())), 3, num_workers=n, seed=1))


def test_a_generator_that_is_made_in_a_later_batch_repeats():
    class Late(Calls):
        def __init__(self):
            self.rng = None

        def __getitem__(self, index):
            if index < 6:
                return random.random()
            self.rng = self.rng or random.Random()
            return self.rng.random()

    assert_repeats(lambda n: DataLoader(Late(), 3, num_workers=n, seed=1))


def test_a_generator_for_each_sample_keeps_its_draws_and_costs_one_batch():
    class PerSample(Calls):
        reads = 0

        def __getitem__(self, index):
            self.reads, self.rng = self.reads + 1, random.Random(index)
            return self.rng.random()

    dataset = PerSample(None)
    assert torch.cat(list(DataLoader(dataset, 3, seed=1))).tolist() == [
        random.Random(n).random() for n in range(12)
    ]
    assert dataset.reads == 12 + 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_generator_that_the_trainer_shares_is_left_as_it_was(kind):
    generator = KINDS[kind]()
    twin = copy.deepcopy(generator)
    for _ in DataLoader(Calls(Attribute(generator)), 3, seed=1):
        assert draw(generator) == draw(twin)


def test_generators_that_start_alike_stay_paired_and_others_do_not():
    generators = [random.Random(7), random.Random(7), random.Random(8)]
    for image, mask, other in DataLoader(Calls(lambda: [one.random() for one in generators]), 3, seed=1):
        assert image.tolist() == mask.tolist() != other.tolist()


def test_a_global_generator_that_is_held_draws_as_one_that_is_not():
    held = values(DataLoader(Calls(np.random.random), 3, seed=1))
    assert held == values(DataLoader(Calls(lambda: np.random.random()), 3, seed=1))


def test_without_a_seed_nothing_is_reseeded():
    ours = values(DataLoader(Calls(random.Random(3).random), 3))
    assert ours == values(torch.utils.data.DataLoader(Calls(random.Random(3).random), 3))


def test_threads_go_on_drawing_from_a_shared_generator_and_say_so():
    loader = DataLoader(Calls(Attribute(random.Random(3))), 3, num_workers=2, executor="threads", seed=1)
    with pytest.warns(UserWarning, match=r"dataset\.transform\.generator .* threads share it"):
        drawn = torch.cat(list(loader)).tolist()
    twin = random.Random(3)
    assert sorted(drawn) == sorted(twin.random() for _ in range(12))


class Shuffled(stoker.IterableDataset):
    """Its workers agree on an order, and then split it."""

    def __init__(self):
        self.shuffle, self.transform = random.Random(0).shuffle, Attribute(random.Random())

    def __iter__(self):
        order = list(range(12))
        self.shuffle(order)
        return (torch.tensor([index, self.transform()]) for index in stoker.shard(order))


def test_a_streams_workers_still_agree_on_its_order_while_its_transform_repeats():
    first, second = (torch.cat(list(DataLoader(Shuffled(), 2, num_workers=2, seed=1))) for _ in range(2))
    assert sorted(first[:, 0].tolist()) == list(range(12))
    assert len(first[:, 1].unique()) == 12
    assert torch.equal(first, second)


def test_albumentations_repeats():
    A = pytest.importorskip("albumentations")
    image = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)

    def make_loader(num_workers):
        steps = A.Compose([A.RandomCrop(4, 4), A.OneOf([A.GaussNoise(), A.RandomBrightnessContrast()], p=1)])
        return DataLoader(Calls(lambda: steps(image=image)["image"]), 3, num_workers=num_workers, seed=1)

    assert_repeats(make_loader)


class Sentences(stoker.IterableDataset):
    def __iter__(self):
        return stoker.shard([[2] * 40] * 12)

    def __len__(self):
        return 12


def masking_collator():
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "[MASK]": 1, "a": 2}, "a"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[PAD]", mask_token="[MASK]"
    )
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, seed=5)
    return lambda samples: collator(samples)["labels"]


def test_a_seeded_masking_collator_repeats():
    assert_repeats(
        lambda n: DataLoader([[2] * 40] * 12, 3, num_workers=n, collate_fn=masking_collator(), seed=1)
    )


@pytest.mark.filterwarnings("ignore:.*resumes by replay")
def test_a_seeded_masking_collator_resumes_on_a_stream():
    whole, stopped, resumed = (
        DataLoader(Sentences(), 3, collate_fn=masking_collator(), seed=1) for _ in range(3)
    )
    head = values(itertools.islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    assert head + values(resumed) == values(whole)
