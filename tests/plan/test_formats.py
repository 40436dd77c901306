"""PNG, WebP, progressive and turned files and their marks, as a loader meets them. Pillow is the oracle."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision
from native.core import make_file, picture, saved
from PIL import Image, ImageFile, ImageOps, PngImagePlugin
from start_methods import method_or_skip

import stoker
from stoker import datasets
from stoker import transforms as T
from stoker.core.marks import MARKS
from stoker.core.sources import memory_of

TURNED = Image.Exif()
TURNED[0x0112] = 6
KINDS = {
    "baseline.jpg": ("JPEG", {}),
    "progressive.jpg": ("JPEG", {"progressive": True}),
    "turned.jpg": ("JPEG", {"exif": TURNED}),
    "colour.png": ("PNG", {}),
    "grey.png": ("PNG", {"mode": "L"}),
    "palette.png": ("PNG", {"mode": "P"}),
    "alpha.png": ("PNG", {"mode": "RGBA"}),
    "turned.png": ("PNG", {"exif": TURNED}),
    "lossy.webp": ("WEBP", {}),
    "alpha.webp": ("WEBP", {"mode": "RGBA"}),
    "turned.webp": ("WEBP", {"exif": TURNED}),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("formats"), np.random.default_rng(0)
    (root / "a").mkdir()
    for name, (format, options) in KINDS.items():
        (root / "a" / name).write_bytes(make_file(rng, format, 120, 160, **options))
    return root


class Calls(torch.utils.data.Dataset):
    """A user's dataset, of which Stoker knows nothing."""

    def __init__(self, function, arguments):
        self.function, self.arguments = function, arguments

    def __len__(self):
        return len(self.arguments)

    def __getitem__(self, index):
        return self.function(self.arguments[index])


def as_under_pillow(function, arguments):
    """Holds two epochs, without marks and with them, to the plain calls. Returns the usage of the second."""
    loader = stoker.DataLoader(Calls(function, arguments), len(arguments), collate_fn=list)
    for _ in range(2):
        assert list(loader) == [[function(argument) for argument in arguments]]
        usage = loader.explain().usage
        assert not usage.failures and not usage.mismatches
    return usage


def summary(image):
    return image.mode, image.size, image.tobytes(), image.getpalette(), image.info


def evaluation(T):
    return T.Compose([T.CenterCrop(70), T.Resize(32), T.ToTensor()])


@pytest.mark.parametrize("exif", [False, True])
def test_a_folder_of_every_kind_is_fused_and_exact(root, exif):
    def by_pillow(path):
        image = Image.open(path)
        return (ImageOps.exif_transpose(image) if exif else image).convert("RGB")

    theirs = torchvision.datasets.ImageFolder(root, evaluation(torchvision.transforms), loader=by_pillow)
    loader = stoker.DataLoader(datasets.ImageFolder(root, evaluation(T), exif=exif), len(KINDS))
    for _ in range(2):
        ((images, _),) = loader
        assert torch.equal(images, torch.stack([image for image, _ in theirs]))
        assert loader.explain().fused and loader.explain().usage.native_images == len(KINDS)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_users_own_code_decodes_every_kind_natively(root, mode):
    def read(path):
        with Image.open(path) as file:
            image = file.convert(mode)
        return summary(ImageOps.exif_transpose(image).crop((9, 20, 80, 70)).resize((30, 31)))

    usage = as_under_pillow(read, sorted(root.glob("a/*")))
    assert usage.native_images == len(KINDS) and not usage.pillow_images


def test_a_file_that_was_converted_and_closed_can_still_be_used(root):
    def read(path):
        with Image.open(path) as file:
            converted = file.convert("RGB")
        file.paste(7, (0, 0, 9, 9))
        file.load()
        return summary(file), summary(converted), file.fp, file.tile

    as_under_pillow(read, sorted(root.glob("a/*")))


def recoloured(image):
    image.load()
    image.putpalette(list(range(255, -1, -1)) * 3)
    return image.crop((1, 2, 30, 40)).convert("RGB")


MASK_STEPS = [
    lambda mask: mask,
    lambda mask: mask.crop((-5, 9, 70, 300)).resize((40, 50), Image.BILINEAR).transpose(Image.ROTATE_90),
    lambda mask: mask.copy().resize((200, 50)).convert("L"),
    lambda mask: mask.crop((5, 9, 70, 30)).convert("RGBA"),
    lambda mask: ImageOps.expand(mask.transpose(Image.FLIP_LEFT_RIGHT), 3, fill=255).rotate(20, fillcolor=3),
    recoloured,
]


@pytest.mark.parametrize("step", MASK_STEPS)
@pytest.mark.parametrize("options", [{}, {"transparency": 2}, {"transparency": b"\0\x40\xff"}], ids=str)
@pytest.mark.filterwarnings("ignore:Palette images")
def test_masks_keep_their_indices_and_their_palette(step, options):
    masks = [picture(np.random.default_rng(count), 120, 160).quantize(count) for count in (4, 21)]
    contents = [saved(mask, "PNG", **options) for mask in masks]
    usage = as_under_pillow(lambda content: summary(step(Image.open(io.BytesIO(content)))), contents)
    assert not usage.pillow_images


def test_a_mask_that_becomes_an_array_is_decoded_natively(root):
    usage = as_under_pillow(lambda path: np.array(Image.open(path)).tolist(), [root / "a/palette.png"])
    assert usage.native_images == 1


def test_a_grey_image_can_be_given_a_palette(root):
    as_under_pillow(lambda path: summary(recoloured(Image.open(path))), [root / "a/grey.png"])


def test_text_after_the_pixels_reaches_info(root):
    PngImagePlugin.putchunk(chunk := io.BytesIO(), b"tEXt", b"Title\0Late")
    content = (root / "a/colour.png").read_bytes()
    content = content[:-12] + chunk.getvalue() + content[-12:]

    def read(content):
        image = Image.open(io.BytesIO(content))
        return summary(image.convert("RGB")), image.text

    assert as_under_pillow(read, [content]).native_images == 1 and read(content)[1] == {"Title": "Late"}


@pytest.mark.parametrize("lenient", [False, True])
def test_damage_below_the_crop_raises_where_pillow_raises(root, lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)

    def read(content):
        try:
            image = Image.open(io.BytesIO(content)).convert("RGB")
        except OSError as error:
            return str(error)
        return summary(image.crop((0, 0, 9, 9)))

    contents = [path.read_bytes() for path in sorted(root.glob("a/*"))]
    damaged = [c[:-300] + filler + c[-100:] for c in contents for filler in (bytes(200), b"\xfe" * 200)]
    damaged += [content[:-200] for content in contents]
    as_under_pillow(read, damaged)
    assert lenient or sum(type(read(content)) is str for content in damaged) > len(KINDS) + 5


@pytest.mark.parametrize("size", [(80, 60), (40, 30), (33, 9), (1, 1), (500, 500)])
def test_a_users_draft_is_native_too(root, size):
    def read(path):
        image = Image.open(path)
        image.draft("RGB", size)
        return summary(image.convert("RGB"))

    assert as_under_pillow(read, sorted(root.glob("a/*.jpg"))).native_images == 3


@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"cache": "9MB"}], ids=str)
@pytest.mark.parametrize("draft", [30, (80, 20), 61])
def test_a_datasets_draft_is_pillows(root, draft, options):
    def by_pillow(path):
        image = Image.open(path)
        image.draft(None, draft if type(draft) is tuple else (draft, draft))
        return torchvision.transforms.ToTensor()(ImageOps.exif_transpose(image).convert("RGB"))

    paths, settings = sorted(root.glob("a/*")), {"exif": True, "draft": draft, "cache": options.get("cache")}
    folder = datasets.ImageFolder(root, T.ToTensor(), **settings)
    files = datasets.FileDataset(paths, [0] * len(paths), T.ToTensor(), **settings)
    for dataset in folder, folder, files:
        loader = stoker.DataLoader(dataset, fuse=options.get("fuse", True))
        assert all(torch.equal(image[0], by_pillow(p)) for (image, _), p in zip(loader, paths, strict=True))


@pytest.mark.parametrize("draft", [0, -1, True, 0.5, "512", (1, 2, 3), (224, None)])
def test_a_draft_that_is_no_size_is_refused(root, draft):
    with pytest.raises(ValueError, match="draft= takes"):
        datasets.ImageFolder(root, draft=draft)


def test_pillows_memory_is_freed_after_the_core_has_read_it():
    """Pillow 11.2 never frees what it lends."""
    before = Image.core.get_stats()
    for _ in range(20):
        memory_of(Image.new("RGB", (64, 64)))
    change = {name: count - before[name] for name, count in Image.core.get_stats().items()}
    assert change["freed_blocks"] >= change["allocated_blocks"] >= 20


def test_a_file_that_changes_to_the_same_size_and_time_gives_its_new_pixels(tmp_path):
    (tmp_path / "a").mkdir()
    path, rng = tmp_path / "a/photo.jpg", np.random.default_rng(0)
    loader = None
    for _ in range(3):
        path.write_bytes(make_file(rng, "JPEG", 200, 200).ljust(40_000, b"\0"))
        os.utime(path, (1, 1))
        loader = loader or stoker.DataLoader(datasets.ImageFolder(tmp_path, evaluation(T)))
        expected = evaluation(torchvision.transforms)(Image.open(path))
        assert all(torch.equal(images[0], expected) for _ in range(2) for images, _ in loader)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_share_the_marks_and_leave_them_behind(tmp_path, start):
    (tmp_path / "a").mkdir()
    for number in range(4):  # Other content than any test has had.
        content = make_file(np.random.default_rng(0), "JPEG") + f"{start} {number}".encode()
        (tmp_path / f"a/{number}.jpg").write_bytes(content)
    dataset, before = datasets.ImageFolder(tmp_path, evaluation(T)), MARKS.used_bytes
    list(
        loader := stoker.DataLoader(dataset, 2, num_workers=1, multiprocessing_context=method_or_skip(start))
    )
    after = loader.explain().marks_bytes
    list(stoker.DataLoader(dataset, 2, num_workers=2))
    assert before < after == MARKS.used_bytes


@pytest.mark.parametrize(("setting", "outcome"), [("0", "0"), (" 3 ", "3000000"), ("1GB", "whole number")])
def test_the_environment_sets_the_budget(setting, outcome):
    code = "from stoker.core.marks import MARKS; print(MARKS.budget)"
    environment = os.environ | {"STOKER_MARKS_MB": setting}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == outcome if outcome.isdigit() else outcome in done.stderr
