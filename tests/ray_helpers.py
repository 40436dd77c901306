"""Datasets that the actors of a Ray cluster can import."""

import os
import signal
import time
from pathlib import Path

import torch

import stoker


class Troubled(torch.utils.data.Dataset):
    """Sample 1 is missing, 2 kills its worker, and 3 hangs. Any other says where it was loaded."""

    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index == 1:
            Path("/no such folder/1.jpg").read_bytes()
        if index == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        if index == 3:
            time.sleep(600)
        return index, os.getpid()


class Counting(torch.utils.data.IterableDataset):
    shards_itself = True

    def __iter__(self):
        yield from stoker.shard(range(80))
