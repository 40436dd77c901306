"""The pipeline."""

from stoker.transforms.containers import Chain


class Compose(Chain):
    """Run the steps, which may be any callables, one after another."""
