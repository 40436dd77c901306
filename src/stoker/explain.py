"""What a loader fuses, and why not the rest."""

from dataclasses import dataclass, field, replace

from stoker.base.fusion import Fusion
from stoker.base.usage import Usage
from stoker.collate.default import default_collate
from stoker.core.libraries import DECODERS
from stoker.core.marks import MARKS
from stoker.core.sources import native_jpeg
from stoker.engine import Job


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `DataLoader.explain` returns: which fast paths the loader takes. Print it for a report."""

    #: Whether whole batches take a fast path.
    fused: bool
    #: Whether the native core decodes JPEG.
    native_jpeg: bool
    executor: str
    num_workers: int
    #: What is fused: done in one native call, together with decoding.
    steps: tuple[str, ...]
    #: Why the rest is not fused.
    reasons: tuple[str, ...]
    #: What really ran in the newest epoch.
    usage: Usage = field(default_factory=Usage)
    #: What decodes each format.
    decoders: dict[str, str] = field(default_factory=DECODERS.copy)
    #: The memory taken by marks, which let later epochs skip parts of a file.
    marks_bytes: int = 0
    #: The most memory that marks may take.
    marks_budget: int = 0

    def __repr__(self) -> str:
        lines = [
            f"Workers: {self.num_workers} {self.executor}" if self.num_workers else "Workers: none, inline",
            f"Batches: {'fused, a whole batch at a time' if self.fused else 'read sample by sample'}",
            *(f"  fused: {step}" for step in self.steps),
            *(f"  not fused: {reason}" for reason in self.reasons),
            f"Decoders: {', '.join(f'{format} by {name}' for format, name in self.decoders.items())}",
            f"Marks: {self.marks_bytes / 1e6:.1f} of {self.marks_budget / 1e6:.0f} MB",
            *(f"{label}: {text}" for label, text in self.usage.rows()),
        ]
        if advice := self.usage.advice():
            lines.append(f"To gain most: {advice}")
        return "\n".join(lines)


def fusion_of(job: Job) -> Fusion:
    """The dataset's fast paths, as far as the loader's own arguments let them be used."""
    if job.find_fusion is None:
        return Fusion(reasons=("fuse=False.",))
    fusion = job.find_fusion(job.dataset, job.collate_fn if job.batched else default_collate)
    if job.batched or job.is_stream:
        return fusion
    return replace(
        fusion, batch=None, reasons=(*fusion.reasons, "With batch_size=None there are no batches.")
    )


def explain(job: Job, executor: str, usage: Usage) -> Explanation:
    fusion = fusion_of(job)
    fused = fusion.batch is not None
    decoders = DECODERS.copy() if job.find_fusion else dict.fromkeys(DECODERS, "Pillow")
    workers, steps = (executor, job.num_workers), (fusion.fused, fusion.reasons)
    return Explanation(
        fused, native_jpeg(), *workers, *steps, usage, decoders, MARKS.used_bytes, MARKS.budget
    )
