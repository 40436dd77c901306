"""From the patterns that users write to a list of shards."""

import glob
import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stoker.base.extras import require

MAX_SHARDS = 1_000_000
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")

Location = str | os.PathLike[str]


def is_local(url: str) -> bool:
    return "://" not in url


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def shown(url: str) -> str:
    """A URL as it may go into a log: the query of a signed one is a secret."""
    return url.partition("?")[0] if is_http(url) else url


def list_shards(patterns: Location | Iterable[Location], options: Mapping[str, Any]) -> list[str]:
    given = [patterns] if isinstance(patterns, str | os.PathLike) else list(patterns)
    urls = [
        url
        for pattern in given
        for name in _expand_braces(os.fspath(pattern))
        for url in _matches(name, options)
    ]
    if not urls:
        raise ValueError("The list of shards is empty.")
    if all(is_local(url) and not os.path.exists(url) for url in urls):
        raise FileNotFoundError(
            f"There is no shard {urls[0]}" + (", nor any of the rest." if urls[1:] else ".")
        )
    return urls


def _expand_braces(pattern: str) -> list[str]:
    # Splitting leaves plain text at the even places and the insides of braces at the odd ones.
    parts = _BRACES.split(pattern)
    if len(parts) > 1 and any("{" in text for text in parts[::2]):
        raise ValueError(f"{shown(pattern)} has braces inside braces. Give a list of patterns instead.")
    choices = [_choices(part) if place % 2 else [part] for place, part in enumerate(parts)]
    if math.prod(map(len, choices)) > MAX_SHARDS:
        raise ValueError(f"{shown(pattern)} stands for more than {MAX_SHARDS:,} shards, which is the limit.")
    return ["".join(parts) for parts in itertools.product(*choices)]


def _choices(inside: str) -> Sequence[str]:
    if "," in inside:
        return inside.split(",")
    first, last = inside.split("..")
    width = max((len(end) for end in (first, last) if end.startswith("0") and end != "0"), default=0)
    step = 1 if int(first) <= int(last) else -1
    return [f"{number:0{width}}" for number in range(int(first), int(last) + step, step)[: MAX_SHARDS + 1]]


def _matches(name: str, options: Mapping[str, Any]) -> list[str]:
    if name.startswith("pipe:"):
        raise ValueError(f"{name!r} is a command, and TarShards runs none. Give the shards' own URL.")
    if is_local(name):
        name = os.path.expanduser(name)
        if os.path.isdir(name):
            files = glob.glob(os.path.join(glob.escape(name), "*"))
            found = [file for file in files if file.lower().endswith(SHARD_SUFFIXES)]
        elif "*" in name:
            found = glob.glob(name, recursive=True)
        else:
            return [name]
    elif "*" in name and not is_http(name):
        system, path = require("fsspec.core", "remote").url_to_fs(name, **options)
        found = [system.unstrip_protocol(match) for match in system.glob(path)]
    else:
        return [name]
    if not found:
        raise FileNotFoundError(f"{name} holds no shards ({', '.join(SHARD_SUFFIXES)}).")
    return sorted(found)
