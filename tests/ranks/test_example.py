from pathlib import Path

import torch
from rank_helpers import torchrun

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "ddp_resume.py"

# One run to the end, and one whose second rank is killed in step 23, in the middle of the second epoch.
FIRST_JOB = f"""
import itertools, os, pathlib, runpy, signal, torch
from torch.optim.optimizer import register_optimizer_step_post_hook

train = runpy.run_path({str(EXAMPLE)!r})["train"]
torch.distributed.init_process_group("gloo")
train(pathlib.Path("undisturbed"))
steps = itertools.count(1)

@register_optimizer_step_post_hook
def die(*_):
    if next(steps) == 23 and torch.distributed.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)

train(pathlib.Path("killed"))
"""


def test_a_killed_job_ends_with_the_weights_of_an_undisturbed_one(tmp_path):
    (tmp_path / "job.py").write_text(FIRST_JOB)
    assert "SIGKILL" in torchrun(2, tmp_path / "job.py", tmp_path, check=False)
    assert not (tmp_path / "killed/weights.pt").exists()
    assert "Rank 1 resumes after step 20" in torchrun(2, EXAMPLE, tmp_path / "killed")
    resumed, undisturbed = (torch.load(tmp_path / run / "weights.pt") for run in ("killed", "undisturbed"))
    torch.testing.assert_close(resumed, undisturbed, rtol=0, atol=0)
