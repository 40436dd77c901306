"""Fetching and unpacking published datasets. What is interrupted is never taken for finished."""

import gzip
import shutil
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

from stoker.base.extras import require
from stoker.base.progress import progress_bar


def fetch(urls: Iterable[str], md5: str | None, file: Path) -> None:
    """Download `file` from the first address that gives the right content, unless it is there already."""
    pooch = require("pooch", "download")
    if file.is_file() and md5 in (None, pooch.file_hash(file, "md5")):
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    for url in urls:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".download-") as scratch:
            partial = Path(scratch, file.name)
            try:
                # pooch sets the total, but takes a bar whose total is 0 for none.
                with progress_bar(f"Downloading {file.name}", 1, "bytes") as bar:
                    pooch.HTTPDownloader(progressbar=bar, chunk_size=2**18)(url, partial, None)
            except OSError as error:
                failures.append(f"{url}: {error}")
                continue
            if md5 in (None, found := pooch.file_hash(partial, "md5")):
                partial.replace(file)
                return
            failures.append(f"{url}: the MD5 checksum is {found}, not {md5}")
    raise RuntimeError(
        f"Cannot download {file.name}. Add an address to the dataset's `mirrors`, or put the file in "
        f"{file.parent} by hand." + "".join(f"\n  {failure}" for failure in failures)
    )


def mirrored(mirrors: Iterable[str], filename: str) -> list[str]:
    return [f"{mirror.rstrip('/')}/{filename}" for mirror in mirrors]


def gunzip(archive: Path) -> None:
    """Write the content of `name.gz` to `name`."""
    with tempfile.TemporaryDirectory(dir=archive.parent, prefix=".unpack-") as scratch:
        partial = Path(scratch, archive.stem)
        with gzip.open(archive) as source, partial.open("wb") as target:
            shutil.copyfileobj(source, target)
        partial.replace(archive.with_suffix(""))


def untar(archive: Path, last: Path | None = None) -> None:
    """Unpack an archive beside itself. `last`, the file that shows the data to be whole, appears last."""
    with tempfile.TemporaryDirectory(dir=archive.parent, prefix=".unpack-") as scratch:
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter=_files_and_folders_only)
        except (tarfile.TarError, EOFError) as error:
            raise RuntimeError(f"Cannot unpack {archive}: {error}. Delete it and try again.") from error
        _move_into(Path(scratch), archive.parent, last)


def _files_and_folders_only(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    if not (member.isfile() or member.isdir()):
        raise tarfile.TarError(f"{member.name!r} is neither a file nor a folder")
    return tarfile.data_filter(member, folder)


def _move_into(source: Path, target: Path, last: Path | None) -> None:
    """Merge two folders, since several archives may share one, as VOC's years and splits do."""
    for entry in sorted(source.iterdir(), key=lambda e: bool(last and last.is_relative_to(target / e.name))):
        if entry.is_dir() and (target / entry.name).is_dir():
            _move_into(entry, target / entry.name, last)
        else:
            entry.replace(target / entry.name)
