"""Run the main job on a few generated photos, and fail unless it takes the native path."""

import tempfile
from pathlib import Path

import torch
from PIL import Image

import stoker
from stoker import DataLoader, datasets
from stoker import transforms as T


def main() -> None:
    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize([0.5], [0.25])]
    with tempfile.TemporaryDirectory() as root:
        for number in range(8):
            Path(root, str(number)).mkdir()
            Image.effect_noise((400, 300), 40).convert("RGB").save(Path(root, str(number), "photo.jpg"))
        photos, epochs = datasets.ImageFolder(root, T.Compose(steps)), []
        for executor in ("threads", "processes"):
            loader = DataLoader(photos, 4, shuffle=True, num_workers=2, seed=0, executor=executor)
            epochs.append(torch.stack([images for images, _ in loader]))
            print(stoker.__file__, loader.explain(), sep="\n")
            assert loader.explain().fused and loader.explain().native_jpeg
        assert epochs[0].shape == (2, 4, 3, 224, 224) and torch.equal(*epochs)


if __name__ == "__main__":
    main()
