"""Which fast paths really ran, for `stats()` and `explain()`."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(slots=True)
class Usage:
    #: Fast paths that raised where the plain path succeeded, by their error.
    failures: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Usage") -> None:
        self.failures += other.failures

    def note_failure(self, what: str, error: BaseException) -> None:
        self.failures[f"{what} raised {type(error).__name__}: {error}"] += 1

    def warnings(self) -> list[str]:
        return [_FAILED] if self.failures else []

    def advice(self) -> str | None:
        """The one edit that would gain most, if one is known."""
        return "Report the fast path that failed." if self.failures else None

    def rows(self) -> list[tuple[str, str]]:
        return [
            ("Fast path failed", f"{count:,} times: {why}") for why, count in self.failures.most_common(3)
        ]


_FAILED = (
    "One of Stoker's fast paths failed where the plain path succeeded. The batches are right, but slower. "
    "loader.stats() shows the error; please report it."
)
