import ast
import importlib
import inspect
import subprocess
import sys

import pytest

import stoker
from stoker.base.extras import require

PROGRAM = """
import sys, torch, torch.utils.data
before = {name.partition(".")[0] for name in sys.modules}
from stoker import DataLoader
added = {name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names
print(*sorted(name for name in added if not name.startswith(("_", "cython"))))
print("stoker.datasets" in sys.modules)
"""


def test_importing_stoker_loads_no_optional_package_and_no_dataset():
    printed = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["PIL", "stoker", "False"]


def test_help_imports_neither_torch_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "stoker", "--help"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in printed.stderr.splitlines()}
    assert "preview" in printed.stdout and "argparse" in imported and not {"torch", "numpy"} & imported


def test_each_public_name_is_what_a_type_checker_takes_it_for():
    typed = next(node for node in ast.parse(inspect.getsource(stoker)).body if isinstance(node, ast.If))
    exec(compile(ast.Module(typed.body, []), "typed", "exec"), {}, names := {})
    assert names == {name: getattr(stoker, name) for name in stoker.__all__}
    assert set(stoker.__all__) <= set(dir(stoker)) and not hasattr(stoker, "DataLoder")


def test_a_moved_module_is_found_by_its_old_name():
    for old, new in stoker.aliases.MOVED.items():
        assert importlib.import_module(old) is importlib.import_module(new)


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ModuleNotFoundError, match=r"'pydicom'.*stoker\[dicom\]"):
        require("pydicom", "dicom")
