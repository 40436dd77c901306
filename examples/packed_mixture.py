"""Train a tiny model on a packed mixture: torchrun --nproc-per-node 2 examples/packed_mixture.py run/

Kill it, and start it again with --nproc-per-node 1. The one rank takes twice the batch, goes on from the
checkpoint, and ends the epoch having trained on every row once.
"""

import json
import sys
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
import transformers
from torch.nn.parallel import DistributedDataParallel

from stoker import DataLoader
from stoker.datasets import MixedDataset, PackedDataset, RecordDataset

LENGTH, ROWS_A_STEP, STEPS_BETWEEN_CHECKPOINTS = 96, 8, 5


def write_corpus(folder):
    """Two made-up sources, as they might be downloaded: tokens in Parquet, and text in JSON Lines."""
    rng = np.random.default_rng(0)
    sums = [f"{a} + {b} = {a + b}.".encode() for a, b in rng.integers(0, 5000, (900, 2))]
    pq.write_table(pa.table({"input_ids": [list(text) for text in sums]}), folder / "sums.parquet", 100)
    counts = [" ".join(map(str, range(start, start + rng.integers(2, 12)))) for start in range(200)]
    (folder / "counts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in counts))


def tokenise(record):
    return {"input_ids": list(record["text"].encode())}


def make_mixture(folder):
    sums = PackedDataset(RecordDataset(folder / "sums.parquet"), LENGTH)
    counts = PackedDataset(RecordDataset(folder / "counts.jsonl", transform=tokenise), LENGTH)
    # With shares in proportion to the sources' rows, an epoch holds every row exactly once.
    return MixedDataset([sums, counts], [len(sums), len(counts)])


def make_model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    # With no cache and no attention mask, the model keeps documents apart by their position_ids.
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(num_hidden_layers=1, use_cache=False, **sizes)
    )


def name_of(row):
    return zlib.crc32(row.numpy().tobytes())


def save(state, file):
    """A kill leaves the old file or the new one, never half of either."""
    if dist.get_rank() == 0:
        torch.save(state, file.with_suffix(".part"))
        file.with_suffix(".part").replace(file)


def train(folder):
    if dist.get_rank() == 0 and not (folder / "counts.jsonl").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_corpus(folder)
    dist.barrier()
    mixture, ranks = make_mixture(folder), dist.get_world_size()
    loader = DataLoader(mixture, ROWS_A_STEP // ranks, shuffle=True, seed=0, num_workers=1, distributed=True)
    model = DistributedDataParallel(make_model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    losses, seen, checkpoint = [], [], folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        losses, seen = saved["losses"], saved["seen"]
        print(f"Resuming on {ranks} rank(s) after step {len(losses)}")

    for batch in loader if len(seen) < len(mixture) else ():
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        dist.all_gather_object(names := [None] * ranks, list(map(name_of, batch["input_ids"])))
        seen += [name for of_rank in names for name in of_rank]
        if len(losses) % STEPS_BETWEEN_CHECKPOINTS == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            save(states | {"losses": losses, "seen": seen}, checkpoint)

    # To keep several ranks in step, the last batch may be filled up with a row that came before.
    rows = [name_of(row["input_ids"]) for source in mixture.datasets for row in source]
    assert sorted(seen[: len(rows)]) == sorted(rows) and len(seen) < len(rows) + ranks
    print(
        f"Trained on each of {len(rows)} rows once. The loss fell from {losses[0]:.2f} to {losses[-1]:.2f}."
    )


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(Path(sys.argv[1]))
    dist.destroy_process_group()
