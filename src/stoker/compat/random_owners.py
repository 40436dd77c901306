"""Other libraries' objects that own random generators."""

import os
import sys
from typing import Any


def is_albumentations(value: Any) -> bool:
    return type(value).__module__.startswith("albumentations.")


def make_lazy_generator(value: Any) -> None:
    """Have a seeded collator of `transformers` make its generator now, as its first call here would."""
    collators = sys.modules.get("transformers.data.data_collator")
    if collators is None or not issubclass(type(value), collators.DataCollatorForLanguageModeling):
        return
    if getattr(value, "seed", None) is None:
        return
    if value.generator is None or getattr(value, "_generator_pid", os.getpid()) != os.getpid():
        value.create_rng()
