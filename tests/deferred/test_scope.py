"""What is deferred, and that nothing of it outlasts a task."""

import gc
import io
import itertools
import multiprocessing
import pickle
import sys
import threading
import time
import tracemalloc
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from deferred_helpers import JPEG, Calling, encoded, in_task, photo, picture, summary
from PIL import Image, ImageFilter
from torchvision import transforms as classic
from torchvision.transforms import v2

import stoker
from stoker import _native
from stoker import transforms as T
from stoker.base.context import current
from stoker.core import stand_in
from stoker.deferred import images, opening, patches, scope


@pytest.fixture
def rendered(monkeypatch):
    """The shape of each result of the core, once the trials are over."""
    shapes, render = [], _native.render
    monkeypatch.setattr(_native, "render", lambda *args: shapes.append(args[3].shape[1:]) or render(*args))

    def run(function, **options):
        in_task(function, **options)
        shapes.clear()
        in_task(function, **options)
        return shapes

    return run


def test_a_whole_pipeline_is_one_call_of_the_core(rendered):
    steps = [
        classic.RandomResizedCrop(64),
        classic.RandomHorizontalFlip(1),
        classic.ColorJitter(1, 1, 1, 0.4),
    ]
    pipeline = classic.Compose([*steps, lambda x: x.filter(ImageFilter.GaussianBlur(1)), classic.ToTensor()])
    assert rendered(lambda: pipeline(photo())) == [(3, 64, 64)]


def test_a_file_with_several_views_is_decoded_whole_at_most_once(rendered):
    def views():
        image = photo()
        return [classic.ToTensor()(image.crop((n, n, n + 70, n + 70))) for n in range(6)]

    assert sorted(rendered(views)) == [(3, 70, 70)] * 6 + [(240, 320, 3)]


def test_samples_that_collation_drops_are_never_rendered(monkeypatch):
    data = Calling(lambda: {"image": photo(), "label": 1}, 4)
    loader = stoker.DataLoader(data, 2, collate_fn=lambda samples: [one["label"] for one in samples])
    list(loader)
    monkeypatch.setattr(_native, "render", None)
    assert list(loader) == [[1, 1]] * 2 and not loader.stats().usage.failures


def everything_patchable():
    modules = [module for name, module in sys.modules.items() if name.startswith(("PIL.", "torchvision.t"))]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    registry = v2.functional._utils._KERNEL_REGISTRY
    spaces = [*map(vars, modules + classes), *registry.values()]
    return [
        {key: value for key, value in space.items() if callable(value) or key == "_im"} for space in spaces
    ]


@pytest.mark.parametrize("fails", [False, True])
def test_between_tasks_the_libraries_are_untouched(fails):
    def sample():
        tensor = v2.ToImage()(photo())
        return tensor[5] if fails else tensor

    in_task(lambda: v2.ToImage()(photo()))  # Whatever is imported on first use.
    before = everything_patchable()
    batches = iter(stoker.DataLoader(Calling(sample, 3)))
    with pytest.raises(IndexError) if fails else torch.no_grad():
        next(batches)
    assert everything_patchable() == before


def test_another_thread_gets_plain_pillow_while_a_task_runs():
    def sample():
        mine, seen = photo(), []
        thread = threading.Thread(target=lambda: seen.extend([vars(photo()).get("_im"), mine.tobytes()]))
        thread.start()
        thread.join()
        return seen

    (memory, pixels), _ = in_task(sample)
    assert memory is not None and pixels == photo().tobytes()


@pytest.mark.parametrize(
    "options", [{}, *[{"num_workers": 1, "executor": e} for e in ("threads", "processes")]]
)
def test_images_that_are_returned_are_ordinary_ones(options):
    image, usage = in_task(lambda: photo().resize((80, 70)), **options)
    expected = photo().resize((80, 70))
    assert usage.native_images == 1 and vars(image).keys() == vars(expected).keys()
    assert summary(pickle.loads(pickle.dumps(image))) == summary(expected)


def test_an_image_that_the_dataset_keeps_is_loaded_and_holds_no_file(tmp_path):
    (path := tmp_path / "photo.jpg").write_bytes(JPEG)
    kept = []

    def sample():
        with Image.open(path) as image:
            kept.append(image.convert("L"))
        path.unlink()

    in_task(sample)
    assert kept[0].tobytes() == photo().convert("L").tobytes()


@pytest.mark.parametrize("progressive", [False, True])
def test_a_cut_file_raises_where_the_user_catches_it(progressive):
    def sample():
        try:
            return Image.open(io.BytesIO(encoded(picture(), progressive=progressive)[:-300])).convert("RGB")
        except OSError as error:
            return str(error)

    assert "truncated" in in_task(sample)[0] == sample()


@pytest.mark.parametrize("side", [20, 200])
def test_a_deep_file_that_convert_clips_gets_one_warning_at_any_size(side):
    content = encoded(Image.new("I;16", (side, side), 4000), "PNG")
    with pytest.warns(UserWarning, match="clips to 0-255") as caught:
        in_task(lambda: Image.open(io.BytesIO(content)).convert("RGB"))
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="clips to 0-255"):
        in_task(lambda: Image.open(io.BytesIO(content)).convert("RGB"))


def test_small_crops_that_wait_for_collation_do_not_hold_their_whole_files(monkeypatch):
    monkeypatch.setattr(scope, "_MOST_BYTES", 1 << 20)

    def views():
        image = photo()
        return [classic.ToTensor()(image.resize((70, 70))).mean(), np.array(image).sum()], image.resize(
            (9, 9)
        )

    loader = stoker.DataLoader(
        Calling(views, 60), 60, collate_fn=lambda _: tracemalloc.get_traced_memory()[0]
    )
    in_task(views)
    tracemalloc.start()
    try:
        (held,) = loader
    finally:
        tracemalloc.stop()
    assert held < 60 * 320 * 240 * 3 / 4


def test_kept_images_survive_a_ctrl_c_while_they_are_rendered(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    kept = []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scope, "load", interrupt)
        in_task(lambda: kept.extend([photo(), photo()]))
    assert all(map(images.deferred_pixels, kept)) and kept == [photo(), photo()]
    scope._ON_TOUCH.release_all()
    assert images.MEMORY not in vars(Image.Image)


def test_a_ctrl_c_at_any_line_of_the_scope_spoils_no_later_task():
    def task(deferral, kept):
        with deferral:
            kept.append(photo())
            assert images.deferred_pixels(kept[-1])

    def interrupt(frame, event, _):
        if frame.f_code.co_filename not in (scope.__file__, patches.__file__):
            return None
        # A trace function can raise between a block and the release of its lock, where a signal cannot.
        is_open = event == "line" and frame.f_code.co_name in ("notice", "__exit__", "_put")
        if is_open and next(lines) == at:
            raise KeyboardInterrupt
        return interrupt

    expected = photo()
    task(scope.Deferral(), [])
    before = everything_patchable()
    for at in itertools.count():  # noqa: B007 - `interrupt` reads it
        lines, kept, tracer, deferral = itertools.count(), [], sys.gettrace(), scope.Deferral()
        sys.settrace(interrupt)
        try:
            task(deferral, kept)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
            scope._running.deferral = current.context.deferral = None  # A worker drops its context.
        assert kept in ([], [expected])
        with deferral:
            pass
        task(deferral, kept)
        assert kept[-1] == expected
    assert at > 100 and everything_patchable() == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_process_that_a_task_forks_has_plain_pillow_and_the_tasks_images():
    def child(inherited):
        sys.exit(not (Image.Image.resize is resize and "_im" in vars(photo()) and inherited == photo()))

    def sample():
        process = multiprocessing.get_context("fork").Process(target=child, args=[photo()])
        process.start()
        process.join()
        return process.exitcode

    resize = Image.Image.resize
    assert in_task(sample)[0] == 0


def test_a_mock_that_begins_during_a_task_and_ends_after_it_leaves_no_trace():
    resize, patch = Image.Image.resize, mock.patch.object(Image.Image, "resize")
    in_task(lambda: (photo(), patch.start()))
    patch.stop()
    _, usage = in_task(lambda: np.array(photo().resize((70, 70))))
    assert Image.Image.resize is resize and usage.advice() is None


def test_a_loader_that_a_task_reads_from_goes_on_working_outside_it(tmp_path):
    picture().save(path := tmp_path / "photo.bmp")
    steps = T.Compose([T.Resize((70, 70)), T.ToTensor()])
    inner = iter(stoker.DataLoader(stoker.datasets.FileDataset([path] * 2, transform=steps)))
    (first, started), _ = in_task(lambda: (next(inner), scope._running.deferral._started))
    assert not started and summary(next(inner)) == summary(first)


@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_pixel_access_reads_writes_and_outlives_a_closed_image(mode):
    def sample():
        closed, edited = [Image.open(io.BytesIO(encoded(picture(mode=mode), "PNG"))) for _ in range(2)]
        source, target = closed.load(), edited.load()
        closed.close()
        for x in range(9):
            target[x, 0] = source[50, x]
        return edited, source[3, 4]

    ours, usage = in_task(sample)
    assert summary(ours) == summary(sample()) and usage.native_images == 2


def test_an_image_that_is_cut_into_patches_is_rendered_once(rendered):
    def patches():
        image = photo()
        return [np.array(image.crop((x, y, x + 16, y + 16))) for x in range(0, 160, 16) for y in (0, 16)]

    assert len(rendered(patches)) <= 5 and summary(in_task(patches)[0]) == summary(patches())


def test_every_stand_in_passes_its_trial():
    def differences():
        photo()
        stand_ins = [one for one in gc.get_objects() if type(one) is stand_in.StandIn]
        return {one._name: one._compare() for one in stand_ins if "." in one._name}

    found, _ = in_task(differences)
    assert len(found) > 40 and {name: how for name, how in found.items() if how} == {}


def test_a_function_that_the_user_has_patched_stays_theirs(monkeypatch):
    monkeypatch.setattr(Image.Image, "resize", lambda image, *_: "mine")
    assert in_task(lambda: photo().resize((70, 70)))[0] == "mine"


def test_a_mock_of_image_open_gets_no_calls_from_a_trial(monkeypatch):
    for hook in opening._LOADS.values():
        monkeypatch.setattr(hook, "_wrappers", {})
    monkeypatch.setattr(scope, "_STAND_INS", patches.Patches(scope._stand_ins))
    opened = mock.Mock(wraps=Image.open)
    monkeypatch.setattr(Image, "open", opened)
    _, usage = in_task(lambda: np.array(photo()))
    assert opened.call_count == usage.native_images == 1


def test_a_fused_folder_obeys_a_patch_of_image_open_and_keeps_its_draws(tmp_path, monkeypatch):
    (tmp_path / "cat").mkdir()
    paths = [tmp_path / "cat" / f"{name}.jpg" for name in "ab"]
    for path in paths:
        path.write_bytes(JPEG)
    pipeline = classic.Compose([classic.RandomResizedCrop(70), classic.ToTensor()])
    folder = torchvision.datasets.ImageFolder(tmp_path, pipeline)
    expected, plain = list(stoker.DataLoader(folder, 2, seed=0)), Image.open
    for path in paths:
        path.write_bytes(encoded(picture(seed=1)))
    monkeypatch.setattr(Image, "open", lambda _: plain(io.BytesIO(JPEG)))
    assert summary(list(stoker.DataLoader(folder, 2, seed=0))) == summary(expected)


@pytest.mark.parametrize("options", [{"concurrency": 3}, {"num_workers": 3, "executor": "threads"}])
def test_threads_may_share_a_deferred_image(options):
    def sample():
        shared.append(photo())
        time.sleep(0.003)
        return pipeline(shared[-1])

    pipeline, shared = classic.Compose([classic.Resize(99), classic.CenterCrop(70), classic.ToTensor()]), []
    loader = stoker.DataLoader(Calling(sample, 24), 4, **options)
    assert torch.equal(torch.cat(list(loader)), pipeline(photo()).expand(24, -1, -1, -1))
    assert loader.stats().usage.native_images > 0 and not loader.stats().usage.failures


def test_torchscript_compiles_torchvisions_own_source_within_a_task():
    def sample():
        tensor = classic.ToTensor()(photo())
        return torch.jit.script(classic.Normalize([0.5], [0.25]))(tensor)

    assert torch.equal(in_task(sample)[0], (classic.ToTensor()(photo()) - 0.5) / 0.25)


def every_way_into_the_core(path):
    pipeline = T.Compose([T.Resize((70, 70)), T.ColorJitter(0.5), T.ToTensor(), T.Normalize([0.5], [0.3])])
    on_bytes = T.Compose([T.Resize((70, 70)), T.ToDtype(torch.float32, scale=True)])
    tensor = stoker.io.decode_image(path)
    cached = stoker.datasets.FileDataset([path], transform=pipeline, cache="1MB")[0]
    return [
        pipeline(path),
        pipeline(photo()),
        on_bytes(tensor),
        on_bytes(tensor),
        cached,
        stoker.io.read(path),
    ]


def test_fuse_false_turns_all_of_it_off(tmp_path, monkeypatch):
    (path := tmp_path / "photo.jpg").write_bytes(JPEG)
    fused, _ = in_task(lambda: every_way_into_the_core(path), seed=0)
    for name, value in vars(_native).items():
        if callable(value) and not name.startswith("_"):
            monkeypatch.setattr(_native, name, None)
    plain, usage = in_task(lambda: every_way_into_the_core(path), seed=0, fuse=False)
    torch.testing.assert_close(plain, fused, rtol=0, atol=0)
    assert not usage.failures


def test_images_are_noticed_after_many_tasks_without_any():
    samples = iter([lambda: 0] * 40 + [lambda: classic.ToTensor()(photo())] * 40)
    loader = stoker.DataLoader(Calling(lambda: next(samples)(), 80))
    list(loader)
    assert loader.stats().usage.native_images == 16


def test_a_worker_stops_patching_for_code_that_never_needs_the_core():
    resize = Image.Image.resize
    data = Calling(lambda: Image.open(io.BytesIO(JPEG)).width and Image.Image.resize is not resize, 64)
    assert sum(stoker.DataLoader(data, batch_size=None)) == 5


@pytest.mark.parametrize("seed", range(6))
def test_iou_crop_finds_torchvisions_windows_from_the_same_draws(seed):
    def sample():
        image, rng = photo(), np.random.default_rng(seed)
        corners = rng.uniform(0, 1, (seed, 4)).astype(np.float32) * [160, 120, 160, 120]
        boxes = torchvision.tv_tensors.BoundingBoxes(
            corners, format=["XYWH", "CXCYWH"][seed % 2], canvas_size=(240, 320), dtype=torch.float32
        )
        torch.manual_seed(seed)
        crops = [v2.RandomIoUCrop(trials=12)(image, boxes) for _ in range(8)]
        return crops, torch.rand(1)

    ours, usage = in_task(sample)
    assert summary(ours) == summary(sample()) and not usage.mismatches and not usage.failures


def test_a_dropped_dataset_is_freed_though_its_pipeline_holds_its_method():
    class Tinted(torchvision.datasets.FakeData):
        def __init__(self):
            super().__init__(2, (3, 8, 8), transform=T.Compose([T.Resize(4), self.tint, T.ToTensor()]))

        def tint(self, image):
            return image

    reference = weakref.ref(data := Tinted())
    list(stoker.DataLoader(data))
    del data
    gc.collect()
    assert reference() is None
