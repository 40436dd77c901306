"""The private names of Hugging Face `datasets`."""

import sys
from typing import Any, NamedTuple


class Batches(NamedTuple):
    """An Arrow table."""

    schema: Any
    batches: list[Any]
    #: The first row of each batch, and the number of rows.
    bounds: Any


class ArrowParts(NamedTuple):
    """Where a map-style dataset's samples lie."""

    table: Batches
    #: After `select` or `shuffle`: each sample's row, in the column "indices".
    selection: Batches | None
    #: The columns of a sample, and those of them that are formatted as tensors.
    names: list[str]
    tensors: set[str]


def arrow_parts(dataset: Any) -> ArrowParts | str:
    """Or why the samples are not simply the rows."""
    kind = dataset._format_type
    if kind == "custom":
        return "The function given to `set_transform` or `with_transform` is called for each batch."
    if kind not in (None, "torch") or dataset._format_kwargs:
        return f'`datasets` converts to the format {kind!r} itself. None and plain "torch" are read faster.'
    stored, chosen = dataset.column_names, dataset._format_columns
    names = stored if chosen is None else [name for name in stored if name in chosen]
    others = [name for name in stored if name not in names] if dataset._output_all_columns else []
    selection = None if dataset._indices is None else _batches(dataset._indices)
    return ArrowParts(_batches(dataset._data), selection, names + others, set(names if kind else ()))


def _batches(table: Any) -> Batches:
    return Batches(table._schema, table._batches, table._offsets)


def fingerprint_of(dataset: Any) -> str | None:
    """What names the content of a map-style dataset that lies in files. None for any other."""
    library = sys.modules.get("datasets.arrow_dataset")
    if library is None or type(dataset) is not library.Dataset or not dataset.cache_files:
        return None
    return None if dataset._format_type == "custom" else f"{dataset._fingerprint} {dataset.cache_files}"


def for_one_pass(dataset: Any, rank: int, world_size: int, resuming: bool) -> Any:
    """What a worker reads in place of a stream, which splits over workers by itself but not over ranks.

    Any other dataset is returned as it is.
    """
    library = sys.modules.get("datasets.iterable_dataset")
    if library is None or not isinstance(dataset, library.IterableDataset):
        return dataset
    if world_size > 1 and dataset._distributed is None:
        share = library._split_by_node_iterable_dataset(dataset, rank, world_size)
        share.set_epoch(dataset.epoch)
        return share
    if not resuming:
        return dataset
    # A stream keeps a loaded state, and would start from it again in every later epoch.
    clone = object.__new__(type(dataset))
    vars(clone).update(vars(dataset))  # `copy.copy` would give both the very same `__dict__`.
    return clone
