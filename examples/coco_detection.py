"""One training step of torchvision's Faster R-CNN: python examples/coco_detection.py data/coco"""

import sys

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

from stoker import DataLoader, collate, datasets
from stoker.transforms import v2


def main(root):
    torch.manual_seed(0)
    augment = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
            v2.ToDtype(torch.float32, scale=True),
            v2.ToPureTensor(),
        ]
    )
    annotations = f"{root}/annotations/instances_train2017.json"
    coco = datasets.CocoDetection(f"{root}/train2017", annotations, transforms=augment, targets="tensors")
    loader = DataLoader(coco, batch_size=2, shuffle=True, collate_fn=collate.Lists())

    model = fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None,
        num_classes=max(coco.categories) + 1,
        min_size=160,  # Small enough for a CPU.
        box_batch_size_per_image=32,
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005)
    images, targets = next(iter(loader))
    losses = model(images, targets)
    sum(losses.values()).backward()
    optimizer.step()

    print("objects:", [coco.categories[label] for target in targets for label in target["labels"].tolist()])
    losses = {name: loss.item() for name, loss in losses.items()}
    print("losses:", losses)
    return losses


if __name__ == "__main__":
    main(sys.argv[1])
