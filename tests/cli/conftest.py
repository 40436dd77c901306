import json
import os

import numpy as np
import pytest
from PIL import Image

from stoker.cli import main


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def put(tmp_path):
    """Write a different picture to each of some paths."""
    rng = np.random.default_rng(0)

    def put(*names, size=(24, 16), mode="RGB"):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(0, (256, 128, 64), (size[1], size[0], 3)).astype(np.uint8)
            Image.fromarray(pixels).convert(mode).save(tmp_path / name)

    return put


@pytest.fixture
def stoker(capsys):
    """Run a command. Gives its status, its output (parsed, after --json) and its standard error."""

    def stoker(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        if os.sep != "/":  # The tests spell paths with slashes.
            out, err = out.replace("\\" * (1 + ("--json" in arguments)), "/"), err.replace("\\", "/")
        return status, json.loads(out) if "--json" in arguments and out else out, err

    return stoker
