"""Train on several ranks and survive being killed: torchrun --nproc-per-node 2 examples/ddp_resume.py run/

Kill it at any moment and start it again. It ends with the weights of a run that was never disturbed.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from stoker import DataLoader, Dataset

EPOCHS, STEPS_BETWEEN_CHECKPOINTS = 3, 5


class NoisyPoints(Dataset):
    """Points on two sides of a plane. The noise stands for augmentation, which must resume too."""

    def __init__(self):
        self.points = torch.randn(500, 8, generator=torch.Generator().manual_seed(0))

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        point = self.points[index]
        return point + 0.1 * torch.randn(8), int(point.sum() > 0)


def save(state, file):
    """A kill leaves the old file or the new one, never half of either."""
    if dist.get_rank() == 0:
        torch.save(state, file.with_suffix(".part"))
        file.with_suffix(".part").replace(file)


def train(folder):
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    loader = DataLoader(NoisyPoints(), batch_size=16, shuffle=True, num_workers=1, seed=0, distributed=True)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    step, checkpoint = 0, folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        step = saved["step"]
        print(f"Rank {dist.get_rank()} resumes after step {step}")

    while step < EPOCHS * len(loader):
        for points, sides in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(points), sides).backward()
            optimizer.step()
            step += 1
            if step % STEPS_BETWEEN_CHECKPOINTS == 0:
                save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, checkpoint)
    save(model.module.state_dict(), folder / "weights.pt")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(Path(sys.argv[1]))
    dist.destroy_process_group()
