"""How samples become a batch."""

from stoker.collate.default import default_collate, default_convert
from stoker.collate.lists import Lists
from stoker.collate.pad import Pad, Padded
from stoker.collate.steps import Compose, DropOutliers, Standardize

__all__ = [
    "Compose",
    "DropOutliers",
    "Lists",
    "Pad",
    "Padded",
    "Standardize",
    "default_collate",
    "default_convert",
]
