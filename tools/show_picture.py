"""Draw the picture of the README again: python tools/show_picture.py

The two photos come with scikit-learn. docs/looking.md gives their authors and their licence.
"""

from pathlib import Path

import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import stoker
from stoker import DataLoader, collate, datasets, tv_tensors
from stoker import transforms as T

OBJECTS = [("china.jpg", "pagoda", [20, 40, 370, 400]), ("flower.jpg", "flower", [165, 80, 450, 365])]


def sample(label):
    file, _, box = OBJECTS[label]
    photo = Image.fromarray(load_sample_image(file))
    boxes = tv_tensors.BoundingBoxes([box], format="XYXY", canvas_size=(photo.height, photo.width))
    return photo, {"boxes": boxes, "labels": torch.tensor([label])}


def main():
    augment = T.Compose(
        [
            T.RandomResizedCrop((128, 160), scale=(0.5, 1), ratio=(1.25, 1.25)),
            T.RandomHorizontalFlip(),
            T.ColorJitter(0.3, 0.3, 0.3, 0.05),
            T.ToTensor(),
            T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    photos = datasets.TransformedDataset([sample(number % 2) for number in range(5)], transforms=augment)
    loader = DataLoader(photos, batch_size=len(photos), collate_fn=collate.Lists(), seed=0)
    names = [name for _, name, _ in OBJECTS]
    picture = stoker.show(next(iter(loader)), source=loader, classes=names, columns=len(photos), size=160)
    picture.save(Path(__file__).resolve().parents[1] / "docs" / "show.jpg", quality=90, subsampling=0)


if __name__ == "__main__":
    main()
