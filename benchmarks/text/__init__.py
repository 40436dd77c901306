"""Text and records: speed against the usual ways to load them, memory, start-up, and the shuffled order."""

from benchmarks.job import Benchmark
from benchmarks.text import scale, speed

TEXT: dict[str, Benchmark] = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(speed.padded, speed.tokens, speed.parquet, speed.packed),
        *(scale.text_memory, scale.billion, scale.block_order),
    )
}
