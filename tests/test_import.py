import subprocess
import sys

import pytest

from stoker.base.extras import require

PROGRAM = """
import sys, torch, torch.utils.data
before = {name.partition(".")[0] for name in sys.modules}
import stoker
added = {name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names
print(*sorted(name for name in added if not name.startswith(("_", "cython"))))
print("stoker.datasets" in sys.modules)
"""


def test_importing_stoker_loads_no_optional_package_and_no_dataset():
    printed = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["PIL", "stoker", "False"]


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ModuleNotFoundError, match=r"'pydicom'.*stoker\[dicom\]"):
        require("pydicom", "dicom")
