import collections
import dataclasses

import pytest
import torch
from dataset_helpers import write_photos
from loader_helpers import HOMES, Faulty, Noisy, Pictures, indices, run

import stoker
from stoker import datasets, tv_tensors
from stoker import transforms as T
from stoker.base.fusion import Unscaled
from stoker.engine import device

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["meta", pytest.param("cuda", marks=needs_gpu)]

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Record:
    value: torch.Tensor
    name: str


class Movable:
    def to(self, target):
        self.target = target
        return self


def nested(samples):
    one = torch.ones(2)
    boxes = tv_tensors.BoundingBoxes([[0, 0, 1, 1]], format="XYXY", canvas_size=(4, 4))
    return {"pair": Pair(one, [one, None]), "record": Record(one, "a"), "boxes": (boxes,), "own": Movable()}


@pytest.fixture
def photos(tmp_path):
    steps = [T.RandomResizedCrop(16), T.ToTensor(), T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.1))]
    return datasets.ImageFolder(write_photos(tmp_path), T.Compose(steps))


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("target", DEVICES)
def test_tensors_in_any_nesting_arrive_on_the_device(home, target):
    (batch,) = stoker.DataLoader(range(2), 2, collate_fn=nested, device=target, **HOMES[home])
    tensors = [batch["pair"].left, batch["pair"].right[0], batch["record"].value, batch["boxes"][0]]
    assert {tensor.device.type for tensor in tensors} == {batch["own"].target.type} == {target}
    assert (batch["pair"].right[1], batch["record"].name, type(batch["boxes"])) == (None, "a", tuple)
    assert batch["boxes"][0].canvas_size == (4, 4)


def test_pinning_uses_a_mappings_own_method_and_copes_with_expanded_tensors(monkeypatch):
    class Own(dict):
        def pin_memory(self):
            return "pinned"

    def pin_memory(tensor):  # As torch does it.
        return torch.empty_strided(tensor.shape, tensor.stride()).copy_(tensor)

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    own, mask = device.pin([Own(), torch.ones(2).expand(2, 2)])
    assert (own, mask.tolist()) == ("pinned", [[1, 1], [1, 1]])


@pytest.fixture
def pinned_blocks(monkeypatch):
    """A stand-in for torch's pinned allocator. Gives the tensors that it has made."""
    blocks, empty = [], torch.empty

    def allocate(*shape, pin_memory=False, **options):
        tensor = empty(*shape, **options)
        blocks.extend([tensor] * pin_memory)
        return tensor

    def is_pinned(tensor):
        return any(0 <= tensor.data_ptr() - block.data_ptr() < block.nbytes for block in blocks)

    def pin_memory(tensor):  # It unwraps a subclass, as with torchvision 0.21.
        plain = tensor.as_subclass(torch.Tensor) if type(tensor) is not torch.Tensor else tensor
        if is_pinned(plain):
            return plain
        return allocate(plain.shape, dtype=plain.dtype, pin_memory=True).copy_(plain)

    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(torch.Tensor, "is_pinned", is_pinned)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    return blocks


def test_pinned_boxes_keep_their_type_and_canvas(pinned_blocks):
    (boxes,) = device.pin(nested(None)["boxes"])
    assert boxes.is_pinned() and type(boxes) is tv_tensors.BoundingBoxes
    assert (boxes.tolist(), boxes.canvas_size) == ([[0, 0, 1, 1]], (4, 4))


def test_only_a_view_that_torch_cannot_track_is_pinned_again(pinned_blocks):
    batch = device.allocate_pinned((4,), torch.int64).copy_(torch.arange(4))
    whole, view, rewrapped = device.pin(device.pin([batch, batch[1:], torch.from_numpy(batch.numpy()[1:])]))
    assert whole is batch and view.data_ptr() == batch[1:].data_ptr()
    assert len(pinned_blocks) == 2 and rewrapped.untyped_storage() is pinned_blocks[1].untyped_storage()
    assert rewrapped.tolist() == [1, 2, 3]


@pytest.mark.parametrize("target", DEVICES)
def test_a_mapping_that_has_a_device_moves_by_its_own_method(target):
    class Located(collections.UserDict):
        """Like a TensorDict, it casts what it is given to its own device."""

        def __init__(self, items, home="cpu"):
            self.home = home
            super().__init__(items)

        def __setitem__(self, key, value):
            self.data[key] = value.to(self.home)

        def to(self, home):
            return Located(self, home)

    (batch,) = stoker.DataLoader([0], collate_fn=lambda _: Located({"x": torch.ones(2)}), device=target)
    assert batch.home.type == batch["x"].device.type == target


class LikeAGpu(torch.overrides.TorchFunctionMode):
    """Divides by a number as CUDA does, and refuses the copies that MPS gets wrong."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert not (kwargs or {}).get("non_blocking")
        if function is torch.Tensor.div_ and not torch.as_tensor(args[1]).ndim:
            return args[0].mul_(1 / args[1])
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_every_level_is_scaled_to_the_cpus_bits(target):
    levels = torch.arange(256, dtype=torch.uint8).expand(1, 2, 1, 256)
    mean, std = (0.0, 0.485), (1.0, 0.229)
    expected = (levels / 255 - torch.tensor(mean).view(2, 1, 1)) / torch.tensor(std).view(2, 1, 1)
    with LikeAGpu():
        scaled = Unscaled(levels, mean, std, torch.float32).scale(levels.to(target))
    assert torch.equal(scaled.cpu(), expected)


@pytest.mark.parametrize("target", DEVICES)
def test_sparse_tensors_and_odd_containers_arrive(target):
    class Dotted(dict):
        __getattr__ = dict.__getitem__

        def __copy__(self):
            return Dotted(self)

    class InPlace:
        def to(self, target):
            self.target = target

    batch = [torch.eye(2).to_sparse(), Dotted(x=torch.ones(1)), InPlace()]
    ((sparse, dotted, own),) = stoker.DataLoader([0], collate_fn=lambda _: batch, device=target)
    assert {sparse.device.type, dotted.x.device.type, own.target.type} == {target}


@pytest.mark.parametrize("home", HOMES)
def test_images_cross_as_uint8_and_come_out_the_same(photos, home, monkeypatch):
    """The device here is the CPU under another name, so that the values can be compared."""
    crossed = []

    class Watched(device.DeviceTransfer):
        def _send(self, value):
            if isinstance(value, torch.Tensor) and value.ndim == 4:
                crossed.append(value.dtype)
            return super()._send(value)

    monkeypatch.setattr("stoker.engine.epoch.DeviceTransfer", lambda _: Watched(torch.device("cpu")))
    expected = run(stoker.DataLoader(photos, 4, seed=0))
    assert run(stoker.DataLoader(photos, 4, seed=0, device="meta", **HOMES[home])) == expected
    assert crossed == [torch.uint8] * 3


def test_a_collate_fn_sees_finished_images(photos):
    def collate(samples):
        return [image.dtype for image, _ in samples]

    assert list(stoker.DataLoader(photos, 12, collate_fn=collate, device="meta")) == [[torch.float32] * 12]


@pytest.mark.parametrize("home", HOMES)
def test_copying_ahead_changes_neither_checkpoints_nor_errors(home):
    def loader(dataset):
        return stoker.DataLoader(dataset, 2, device="cpu", **HOMES[home])

    first, second = loader(Noisy(8)), loader(Noisy(8))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert indices(second) == [2, 3, 4, 5, 6, 7]

    batches = iter(loader(Faulty(8, {2})))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(ValueError, match="sample 2"):
        next(batches)


@needs_gpu
@pytest.mark.parametrize("home", HOMES)
def test_batches_are_pinned(photos, home):
    for images, labels in stoker.DataLoader(photos, 4, pin_memory=True, **HOMES[home]):
        assert images.is_pinned() and labels.is_pinned()


@needs_gpu
@pytest.mark.parametrize("home", HOMES)
def test_the_gpu_normalises_as_the_cpu_does(photos, home):
    on_gpu = stoker.DataLoader(photos, 4, seed=0, device="cuda", **HOMES[home])
    for got, expected in zip(on_gpu, stoker.DataLoader(photos, 4, seed=0), strict=True):
        torch.testing.assert_close([tensor.cpu() for tensor in got], expected, rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("slow", ["the copy", "the trainer"])
def test_batches_stay_correct_behind_a_slow_stream(home, slow, monkeypatch):
    def delay():
        torch.cuda._sleep(20_000_000)

    if slow == "the copy":
        send = device.DeviceTransfer._send
        monkeypatch.setattr(
            device.DeviceTransfer, "_send", lambda self, value: (delay(), send(self, value))[1]
        )
    wrong = torch.zeros((), dtype=torch.int64, device="cuda")
    for images, labels in stoker.DataLoader(Pictures(256), 8, device="cuda", **HOMES[home]):
        if slow == "the trainer":
            delay()
        wrong += (images != labels[:, None, None, None]).sum()  # Nothing here waits for the GPU.
    assert wrong.item() == 0
