"""Train on photos and masks that move together: python examples/voc_segmentation.py data/voc"""

import sys

import torch
from torch import nn

from stoker import DataLoader, datasets
from stoker.transforms import v2

IGNORE = 255


def main(root, steps=10):
    torch.manual_seed(0)
    augment = v2.Compose(
        [
            v2.RandomResizedCrop(64, scale=(0.5, 1)),
            v2.RandomHorizontalFlip(),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )
    voc = datasets.VOCSegmentation(root, image_set="trainval", transforms=augment, targets="tensors")
    loader = DataLoader(voc, batch_size=8, shuffle=True)

    model = nn.Sequential(nn.Conv2d(3, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, len(voc.classes), 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    losses = []
    while len(losses) < steps:
        for images, masks in loader:
            loss = nn.functional.cross_entropy(model(images), masks.long(), ignore_index=IGNORE)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    print(f"the loss went from {losses[0]:.2f} to {losses[-1]:.2f}")
    return losses


if __name__ == "__main__":
    main(sys.argv[1])
