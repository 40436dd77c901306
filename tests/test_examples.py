import math
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run(name, path):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](str(path))


def test_iris_learns_the_species(sample_data):
    pytest.importorskip("pyarrow")
    assert run("iris", sample_data / "tables/iris.csv") >= 0.9


def test_mnist_gets_nine_in_ten_held_out_digits_right(sample_data):
    assert run("mnist", sample_data / "mnist") > 0.9


def test_coco_detection_takes_a_training_step(sample_data):
    pytest.importorskip("pycocotools")
    losses = run("coco_detection", sample_data / "coco")
    assert len(losses) == 4
    assert all(0 < loss < math.inf for loss in losses.values())


def test_voc_segmentation_lowers_the_loss(sample_data):
    losses = run("voc_segmentation", sample_data / "voc")
    assert losses[-1] < 0.7 * losses[0]


def test_dicom_batches_every_scan(sample_data):
    pytest.importorskip("pydicom")
    batches, scans = run("dicom", sample_data / "dicom"), len(list(sample_data.glob("dicom/*.dcm")))
    assert [batch.shape for batch in batches] == [
        (min(scans - n, 8), 1, 128, 128) for n in range(0, scans, 8)
    ]
    assert all(scan.std() > 0.01 for batch in batches for scan in batch)


def test_buckets_save_most_of_the_padding(data):
    shuffled, bucketed = run("padded_text", data / "text/sms_spam.tsv")
    assert bucketed < 0.1 < 0.5 < shuffled
