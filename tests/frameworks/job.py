"""What each rank does for test_trainers.py."""

import sys

import torch.distributed as dist
from frameworks import with_accelerate, with_lightning
from rank_helpers import report

if __name__ == "__main__":
    dist.init_process_group("gloo")
    report([*with_lightning.CHECKS, *with_accelerate.CHECKS], sys.argv[1])
    dist.barrier()
    dist.destroy_process_group()
