"""The modules that pickles of earlier releases name, and where their classes are now.

The modules of torchvision that Stoker lacks, such as `datasets.utils`, are handed on in the same way.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from stoker.compat.torchvision_names import their_module

MOVED = {
    "stoker.datasets.store": "stoker.storage.store",
    "stoker.engine.placement": "stoker.old_pickles",
    "stoker.engine.progress": "stoker.old_pickles",
    "stoker.engine.read_ahead": "stoker.old_pickles",
    "stoker.engine.stats": "stoker.stats",
    "stoker.interop.rank_sampler": "stoker.samplers.stand_ins",
}


class _MovedModules:
    """Imports a moved module only when its old name is asked for, since most of them import torch."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        home = MOVED.get(name) or their_module(name)
        return ModuleSpec(name, self, origin=home) if home else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(vars(module)["__spec__"].origin)


sys.meta_path.append(_MovedModules())
