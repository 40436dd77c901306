"""Which fast paths really ran, for `stats()` and `explain()`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class DeferralEnd(NamedTuple):
    """A call that asked for the pixels of a deferred image."""

    call: str
    #: The file and the line in the user's code, or "".
    place: str
    #: Whether the image stays an image, so that its library does this step and perhaps the later ones.
    stays_image: bool
    #: Whether the image still had the size of its file.
    whole_file: bool
    #: Whether the call is itself a resize, of a kind that the core does not have.
    resizes: bool

    def __str__(self) -> str:
        return f"{self.call} at {self.place}" if self.place else self.call


@dataclass(slots=True)
class Usage:
    #: The image files that the core decoded, and by their format those that Pillow did.
    native_images: int = 0
    pillow_images: Counter[str] = field(default_factory=Counter)
    #: Whether deferral was left off, because the images were too small to gain from it.
    small_images: bool = False
    deferral_ends: Counter[DeferralEnd] = field(default_factory=Counter)
    #: Functions that are left to their library, each with how the core differed from it.
    mismatches: set[str] = field(default_factory=set)
    #: Fast paths that raised where the plain path succeeded, by their error.
    failures: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Usage") -> None:
        self.native_images += other.native_images
        self.pillow_images.update(other.pillow_images)
        self.small_images |= other.small_images
        self.deferral_ends.update(other.deferral_ends)
        self.mismatches |= other.mismatches
        self.failures.update(other.failures)

    def note_failure(self, what: str, error: BaseException) -> None:
        self.failures[f"{what} raised {type(error).__name__}: {error}"] += 1

    @property
    def images(self) -> int:
        return self.native_images + self.pillow_images.total()

    @property
    def native_share(self) -> float:
        """The share of the image files that the core decoded, from 0 to 1."""
        return self.native_images / max(self.images, 1)

    def warnings(self) -> list[str]:
        return [_FAILED] if self.failures else []

    def advice(self) -> str | None:
        """The one edit that would gain most, if one is known."""
        if self.failures:
            return "Report the fast path that failed."
        if self.images and self.native_share < 0.5 and not self.small_images:
            ((kind, _),) = self.pillow_images.most_common(1)
            return f"Pillow decodes most files ({kind}). Save them as RGB JPEG, PNG or WebP, or cache them."
        common = [end for end, count in self.deferral_ends.most_common() if 4 * count >= self.images]
        if end := next((end for end in common if end.resizes), None):
            return f"{end} resizes in Pillow. A plain bilinear or bicubic resize is faster."
        if end := next((end for end in common if end.whole_file), None):
            return f"{end} needs each image at full size. Crop or resize the PIL image before that call."
        if end := next((end for end in common if end.stays_image), None):
            return f"{end} is not deferred. Put it after the other steps on the PIL image, or replace it."
        return None

    def rows(self) -> list[tuple[str, str]]:
        rows = []
        if self.images:
            others = "".join(
                f", {count:,} {kind} by Pillow" for kind, count in self.pillow_images.most_common(3)
            )
            rows.append(("Decoded natively", f"{self.native_share:.0%} of {self.images:,} images{others}"))
        if self.small_images and not (self.deferral_ends or self.native_images):
            rows.append(("Not deferred", "images that are too small to gain from it"))
        ends: Counter[str] = Counter()
        for end, count in self.deferral_ends.items():
            ends[str(end)] += count
        rows += [("Deferral ended by", f"{end}, {count:,} times") for end, count in ends.most_common(3)]
        rows += [("Left to its library", why) for why in sorted(self.mismatches)]
        rows += [
            ("Fast path failed", f"{count:,} times: {why}") for why, count in self.failures.most_common(3)
        ]
        return rows


_FAILED = (
    "One of Stoker's fast paths failed where the plain path succeeded. The batches are right, but slower. "
    "loader.stats() shows the error; please report it."
)
