"""Run the main job on a few generated photos, and fail unless it takes the native path."""

import tempfile
from pathlib import Path

from PIL import Image

import stoker
from stoker import DataLoader, datasets
from stoker import transforms as T

steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize([0.5], [0.25])]
with tempfile.TemporaryDirectory() as root:
    for number in range(8):
        Path(root, str(number)).mkdir()
        name = "photo." + ("jpg", "png", "webp")[number % 3]
        Image.effect_noise((400, 300), 40).convert("RGB").save(Path(root, str(number), name))
    loader = DataLoader(datasets.ImageFolder(root, T.Compose(steps)), 4, shuffle=True, num_workers=2)
    assert [images.shape for images, _ in loader] == [(4, 3, 224, 224)] * 2
    print(stoker.__file__, loader.explain(), sep="\n")
    assert loader.explain().fused and loader.explain().usage.native_images == 8
