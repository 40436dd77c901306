"""Bring scans of any size and encoding into batches: python examples/dicom.py data/dicom"""

import sys
from pathlib import Path

import numpy as np
import torch

from stoker import DataLoader, datasets, transforms


def to_one_grey_slice(scan):
    """`stoker.io.read` gives ([frames,] height, width[, 3])."""
    if scan.shape[-1] == 3:
        scan = scan.mean(-1)
    if scan.ndim == 3:
        scan = scan[len(scan) // 2]
    low, high = np.percentile(scan, [1, 99])
    return torch.tensor((scan - low) / max(high - low, 1), dtype=torch.float32).clamp(0, 1)[None]


def main(folder):
    prepare = transforms.Compose([to_one_grey_slice, transforms.Resize((128, 128))])
    scans = datasets.FileDataset(sorted(Path(folder).glob("*.dcm")), transform=prepare)
    batches = list(DataLoader(scans, batch_size=8))
    for batch in batches:
        print(f"{tuple(batch.shape)}, mean {batch.mean():.2f}")
    return batches


if __name__ == "__main__":
    main(sys.argv[1])
