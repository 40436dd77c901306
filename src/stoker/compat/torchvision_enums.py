"""Base classes for enums that torchvision must accept in place of its own."""

import enum
import sys
from typing import Any


class SharedEnum(enum.Enum):
    """Its members equal those of torchvision's enum of the same name."""

    def __eq__(self, other: object) -> bool:
        kind = type(other)
        if kind.__name__ == type(self).__name__ and kind.__module__.startswith("torchvision."):
            return bool(self.value == getattr(other, "value", None))
        return super().__eq__(other)

    def __hash__(self) -> int:
        return super().__hash__()


class SharedInterpolationMode(enum.StrEnum):
    """Its members pass for torchvision's, and stay the strings that programs and pickles take them for."""

    def _theirs(self) -> Any:
        classic = sys.modules.get("torchvision.transforms.functional")
        filters = getattr(classic, "pil_modes_mapping", None)
        if classic is None or filters is None:
            return None
        theirs = classic.InterpolationMode(self.value)
        # torchvision checks a mode's type and then looks it up here, where a string's hash would miss.
        filters.setdefault(self, filters[theirs])
        return theirs

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this after the real type has failed."""
        return type(self._theirs() or self)

    def __eq__(self, other: object) -> bool:
        if type(other).__module__ == "torchvision.transforms.functional":
            return bool(self.value == getattr(other, "value", None))
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self), (self.value,)
