"""From the patterns that users write to a list of shards."""

import glob
import itertools
import os
import re
from collections.abc import Iterable

from braceexpand import braceexpand

from stoker.datasets.scan import with_slashes
from stoker.datasets.shards.compression import SHARD_SUFFIXES
from stoker.storage.remote.client import Client
from stoker.storage.remote.urls import is_http, is_pattern, name_of, shown
from stoker.storage.remote.urls import is_local as is_local

MAX_SHARDS = 1_000_000
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")

Location = str | os.PathLike[str]


def list_shards(patterns: Location | Iterable[Location], client: Client) -> list[str]:
    given = [patterns] if isinstance(patterns, str | os.PathLike) else list(patterns)
    urls = [
        url
        for pattern in given
        for name in expand_braces(os.fspath(pattern))
        for url in _matches(name, client)
    ]
    if not urls:
        raise ValueError("The list of shards is empty.")
    if all(is_local(url) and not os.path.exists(url) for url in urls):
        raise FileNotFoundError(
            f"There is no shard {urls[0]}" + (", nor any of the rest." if urls[1:] else ".")
        )
    return urls


def expand_braces(pattern: str) -> list[str]:
    if os.path.exists(pattern):  # Then the braces are part of the name.
        return [pattern]
    folder, name = os.path.split(pattern)
    if "{" in folder and os.path.isdir(folder):
        return [os.path.join(folder, each) for each in expand_braces(name)]
    # braceexpand lists each range whole before it gives a first name, so a vast one is refused unread.
    vast = any(abs(int(last) - int(first)) >= MAX_SHARDS for first, last in _RANGE.findall(pattern))
    try:
        names = [] if vast else list(itertools.islice(braceexpand(pattern, escape=False), MAX_SHARDS + 1))
    except ValueError:
        return [pattern]  # As in a shell, a lone brace is part of the name.
    if vast or len(names) > MAX_SHARDS:
        raise ValueError(f"{shown(pattern)} stands for more than {MAX_SHARDS:,} shards, which is the limit.")
    return names


def _matches(name: str, client: Client) -> list[str]:
    if name.startswith("pipe:"):
        raise ValueError(f"{shown(name)!r} is a command, and TarShards runs none. Give the shards' own URL.")
    if is_local(name):
        name = os.path.expanduser(name)
        if os.path.isdir(name):
            files = glob.glob(os.path.join(glob.escape(name), "*"))
            found = [file for file in files if file.lower().endswith(SHARD_SUFFIXES)]
        elif "*" in name:
            # Brackets may be part of a folder's name.
            folder, base = os.path.split(name)
            parts = [folder] if os.path.isdir(folder) else folder.split("*")
            literal = os.path.join("*".join(map(glob.escape, parts)), base)
            found = glob.glob(literal, recursive=True) or glob.glob(name, recursive=True)
        else:
            return [name]
    elif is_pattern(name):
        found = list(client.matches(name))
    elif name_of(name).endswith("/") and not is_http(name):
        listed = client.files_under(name).items()
        found = [
            url for path, (url, _) in listed if "/" not in path and path.lower().endswith(SHARD_SUFFIXES)
        ]
    else:
        return [name]
    if not found:
        raise FileNotFoundError(f"{shown(name)} holds no shards ({', '.join(SHARD_SUFFIXES)}).")
    return sorted(found, key=with_slashes)
