import os
import runpy
import signal
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from rank_helpers import forked_ranks
from torch.optim.optimizer import register_optimizer_step_post_hook

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "packed_mixture.py"


@pytest.mark.skipif(
    torch.accelerator.is_available(), reason="autograd cannot run in a fork once it has used a GPU"
)
def test_a_job_killed_on_two_ranks_resumes_on_one_and_has_seen_every_row_once(tmp_path, capfd):
    pytest.importorskip("pyarrow")
    pytest.importorskip("transformers.models.llama.modeling_llama")  # Once, and not in each rank.
    example = runpy.run_path(str(EXAMPLE))

    def train(last_step=None):
        steps = []

        def count(*_):
            steps.append(None)
            if len(steps) == last_step:
                dist.barrier()
                os.kill(os.getpid(), signal.SIGKILL)

        torch.set_num_threads(1)
        register_optimizer_step_post_hook(count)
        example["train"](tmp_path)
        return len(steps)

    with pytest.raises(AssertionError):  # That the ranks have not ended well.
        forked_ranks(2, lambda: train(13))
    assert len(torch.load(tmp_path / "checkpoint.pt")["seen"]) == 80
    rows = len(example["make_mixture"](tmp_path))
    assert forked_ranks(1, train) == [-(-(rows - 80) // 8)]
    assert f"Trained on each of {rows} rows once" in capfd.readouterr().out
