"""What `import stoker` adds to `import torch`."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.job import Job, Row

PROGRAM = """
from time import perf_counter
started = perf_counter()
import torch
alone = perf_counter()
import stoker
print(perf_counter() - started, alone - started)
"""


def imports(job: Job) -> Iterator[Row]:
    """Importing torch and then Stoker in a fresh interpreter, against torch alone."""
    printed = [subprocess.check_output([sys.executable, "-c", PROGRAM]) for _ in range(1 + job.rounds)]
    both, alone = zip(*(map(float, line.split()) for line in printed[1:]), strict=True)
    yield Row("Importing torch and Stoker", list(both), list(alone), None, "torch alone", "s", headline=False)
