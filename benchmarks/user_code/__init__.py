"""Training code as people write it, under torch's loader and under Stoker's.

`files` lays out the data, `workloads` holds the code, and `timing` makes a benchmark of each workload.
To profile one of them:

    files = Files(Path("/tmp/scratch"), data.find_photos(data.SHARED / "photos"), count=192)
    for batch in WORKLOADS["own"].loader(stoker, files):
        pass
"""

from benchmarks.user_code.files import Files
from benchmarks.user_code.workloads import WORKLOADS

__all__ = ["WORKLOADS", "Files"]
