"""The commands' options and their help."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from stoker._version import __version__
from stoker.inspection.text import printable

AUGMENTATIONS = ("crop", "jitter", "trivial", "rand", "none")

_LAYOUTS = (
    "a folder for each class, a folder of images, images/ beside masks/ or labels/, or a folder that holds "
    "train/ and val/"
)
_EXAMPLES = """\
examples:
  stoker check data/train data/val
  stoker preview data/train -o grid.png --augment trivial
  stoker bench data/train --batch-size 128
  stoker pack data/train shards

exit status: 0 done, 1 damaged files, 2 a mistake in the command or its paths, 3 a fault in Stoker"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # It may quote any name that a shell's * has matched.


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="stoker",
        description="Check, look at, time and pack a folder of images.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"stoker {__version__}")
    commands = top.add_subparsers(dest="command", required=True, title="commands")

    def command(name: str, summary: str, description: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=description)
        sub.add_argument("folder", metavar="DIR", help=_LAYOUTS)
        sub.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else")
        return sub

    check = command(
        "check",
        "find damaged and duplicate files, and the mean and std",
        "Decode every image. Report damaged and duplicate files, class balance, sizes, colour modes, and the "
        "mean and std for Normalize. The exit status is 1 only if a file is damaged.",
    )
    check.add_argument(
        "validation", metavar="VALIDATION_DIR", nargs="?", help="compare its classes and images with DIR's"
    )
    check.add_argument(
        "--workers", type=_number(1, 256), metavar="N", help="files decoded at once (default: one a CPU)"
    )

    preview = command(
        "preview", "draw augmented samples", "Draw random samples as a model would get them in training."
    )
    preview.add_argument(
        "-o", "--output", default="preview.png", metavar="FILE", help="the picture (default: %(default)s)"
    )
    _add_number(preview, "--count", 16, 1, 256, "how many images")
    _add_number(preview, "--views", 1, 1, 10, "how often each is augmented")
    preview.add_argument("--exif", action="store_true", help="turn photos upright, as exif=True does")
    _add_pipeline(preview)

    bench = command(
        "bench",
        "compare Stoker with torch on your files",
        "Time the same training pipeline under Stoker and under torch with torchvision, in turns and in "
        "several settings, and recommend one. Needs torchvision.",
    )
    _add_number(bench, "--batch-size", 64, 1, 4096, "samples in a batch")
    _add_number(bench, "--rounds", 3, 1, 100, "timed passes for each setting, after one to warm up")
    bench.add_argument(
        "--samples", type=_number(1, 10**7), metavar="N", help="in one pass (default: 4 batches a worker)"
    )
    bench.add_argument(
        "--workers",
        type=_number(0, 256),
        nargs="+",
        metavar="N",
        help="worker counts to try (default: half of the CPUs and all, up to 32)",
    )
    _add_pipeline(bench)

    pack = command(
        "pack",
        "write tar shards",
        "Copy the images and their labels into WebDataset shards, in random order, and the class names into "
        "classes.json. Every image is decoded first, and a damaged one stops the run.",
    )
    pack.add_argument("output", metavar="OUT", help="the folder for the shards")
    _add_number(pack, "--max-samples", 10_000, 1, 10**9, "the most samples in a shard")
    _add_number(pack, "--max-megabytes", 256, 1, 10**6, "the most data in a shard")
    _add_number(pack, "--seed", 0, 0, 2**63 - 1, "decides the order")
    pack.add_argument("--no-shuffle", action="store_true", help="keep the order of the files")
    pack.add_argument("--skip-damaged", action="store_true", help="leave damaged files out, and list them")
    pack.add_argument("--overwrite", action="store_true", help="replace the shards and classes.json in OUT")
    return top


def _add_pipeline(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--augment",
        choices=AUGMENTATIONS,
        default="crop",
        help="crop: RandomResizedCrop and a flip (the default). jitter, trivial, rand: these and "
        "ColorJitter, TrivialAugmentWide or RandAugment. none: Resize and CenterCrop",
    )
    _add_number(command, "--size", 224, 8, 2048, "the side of a sample in pixels")
    _add_number(command, "--seed", 0, 0, 2**63 - 1, "decides the choice of files and their augmentation")


def _add_number(
    command: argparse.ArgumentParser, flag: str, default: int, low: int, high: int, text: str
) -> None:
    command.add_argument(
        flag, type=_number(low, high), default=default, metavar="N", help=f"{text} (default: {default})"
    )


def _number(low: int, high: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low:,} and {high:,}")
        return int(text)

    return integer
