"""How many CPUs this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

from stoker import system
from stoker.base.ranks import local_world_size


def _quota(root: Path, membership: Path) -> float:
    """The tightest CPU limit of this process's control groups, of version 2 or 1."""
    limits = [math.inf]
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in (Path(group), *Path(group).parents):
                folder = root / controllers / folder.relative_to("/")
                names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
                with suppress(OSError, ValueError):  # No such file, or "max".
                    quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                    limits += [quota / period] if quota > 0 else []
    return min(limits)


def usable_cpus(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """This rank's share of the CPUs that affinity and the container allow."""
    allowed = system.allowed_cpus()
    ranks = local_world_size()
    if "LOCAL_WORLD_SIZE" not in os.environ and (own := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdigit():
        allowed, ranks = min(allowed, int(own)), 1  # Slurm has shared them out already.
    return max(int(min(allowed, _quota(root, membership))) // ranks, 1)
