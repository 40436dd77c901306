"""Names of classes, which people spell in more than one way."""

import unicodedata
from collections.abc import Iterable, Sequence


def fold(name: str) -> str:
    """What two spellings of one class have in common. Single letters differ by case, as in EMNIST."""
    name = " ".join(unicodedata.normalize("NFKC", name).split())
    if len(name) == 1:
        return name
    return name.casefold().removesuffix(".").removesuffix(".0").removesuffix(",0")


def near_twins(names: Iterable[str]) -> tuple[str, str] | None:
    """The first two different names that may be meant as one."""
    spellings: dict[str, str] = {}
    return next(
        ((first, name) for name in names if (first := spellings.setdefault(fold(name), name)) != name), None
    )


class Numbering:
    """Finds a name in a list by its exact spelling, or else by the only one like it."""

    def __init__(self, names: Sequence[str], argument: str = "classes=") -> None:
        # macOS stores an accent apart from its letter.
        self._exact = {unicodedata.normalize("NFC", name): number for number, name in enumerate(names)}
        if len(self._exact) != len(names):
            raise ValueError(f"{argument} lists a name twice. Give each once.")
        self._loose: dict[str, int] = {}
        for number, name in enumerate(names):
            self._loose[fold(name)] = -1 if fold(name) in self._loose else number

    def find(self, name: str) -> int:
        """Its place, or -1."""
        exact = self._exact.get(unicodedata.normalize("NFC", name))
        return self._loose.get(fold(name), -1) if exact is None else exact
