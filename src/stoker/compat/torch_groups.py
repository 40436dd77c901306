"""A process group's private parts."""

from typing import Any

import torch.distributed as dist


def gloo_twin(group: Any) -> Any:
    """A gloo backend of the same ranks and the same timeout, which torch does not know of.

    `dist.new_group` names groups from a counter on each rank. A call that only some ranks make would put the
    counters out of step, and the next group that the user makes would hang.
    """
    c10d: Any = dist.distributed_c10d
    store = c10d.PrefixStore("stoker", c10d._get_process_group_store(group))
    options = getattr(group._get_backend(group._device_types[0]), "options", None)
    timeout = getattr(options, "_timeout", store.timeout)  # Not every backend has options.
    return c10d.ProcessGroupGloo(store, group.rank(), group.size(), timeout)


def job_store() -> Any:
    """Our part of the store that all ranks of the job reach. None under MPI, whose groups have no store."""
    c10d: Any = dist.distributed_c10d
    store = inner = c10d._get_default_store()
    while isinstance(inner, c10d.PrefixStore):
        inner = inner.underlying_store
    is_shared = type(inner).__name__ in ("TCPStore", "FileStore")
    return c10d.PrefixStore("stoker", store) if is_shared else None
