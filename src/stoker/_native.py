"""The compiled core has this name, and is found first. This file is imported only where it is missing."""

raise ImportError(
    "Stoker's compiled core is not built for this Python. Run `pip install .` in its source folder."
)
