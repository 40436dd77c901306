"""Replacing several files at once, or none."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def staged(folders: Sequence[Path], outdated: Sequence[Path]) -> Iterator[dict[Path, Path]]:
    """A scratch folder for each of `folders`. If the block succeeds, their files replace `outdated`."""
    with ExitStack() as undo, ExitStack() as cleanup:
        for folder in sorted({above for each in folders for above in (each, *each.parents)}):
            if not folder.exists():
                folder.mkdir()
                undo.callback(_remove_if_empty, folder)
        # Each inside its own folder, which may be on a disk of its own.
        new, old = ({folder: _scratch(folder, cleanup) for folder in folders} for _ in range(2))
        yield new
        moves = [(file, old[file.parent] / file.name) for file in outdated]
        moves += [(file, folder / file.name) for folder in folders for file in new[folder].iterdir()]
        with ExitStack() as moved:
            for source, destination in moves:
                source.rename(destination)
                moved.callback(destination.rename, source)
            moved.pop_all()
        undo.pop_all()


def _scratch(folder: Path, cleanup: ExitStack) -> Path:
    path = Path(tempfile.mkdtemp(".packing", ".", folder))
    cleanup.callback(shutil.rmtree, path)
    return folder / path.name


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
