"""Whether `torch.profiler` is recording, which torch tells only by a private name."""

import torch.autograd.profiler


def is_profiling() -> bool:
    """True in every thread, also in those that the profiler follows only if it is asked to."""
    return bool(torch.autograd.profiler._is_profiler_enabled)
