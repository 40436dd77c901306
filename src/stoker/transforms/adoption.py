"""Stand Stoker's transforms in for torchvision's, so that pipelines written with those can be fused."""

import functools
import inspect
from typing import Any

from stoker.compat.torchvision_transforms import arguments_of, is_untouched, policies_of
from stoker.transforms import augment, color, containers, conversion, geometry, noise, warps

# A Lambda is the user's code, whoever wraps it. Programs that use torchvision's objects of the other classes
# get torch's very batches, which a stand-in's draws would change.
_LEFT_ALONE = {"Lambda", "AugMix", "RandomResize", "RandomShortestSize"}
_COUNTERPARTS: dict[str, Any] = {
    name: value
    for module in (augment, color, containers, conversion, geometry, noise, warps)
    for name, value in vars(module).items()
    if getattr(value, "__module__", None) == module.__name__ and name not in _LEFT_ALONE
} | {"Compose": containers.Chain}


def adopt(step: Any) -> Any:
    """Stoker's equivalent of one of torchvision's transforms, as it is now; None for anything else.

    A container's equivalent shares its list of steps.
    """
    ours = _COUNTERPARTS.get(type(step).__name__)
    if ours is None or not is_untouched(step):
        return None
    try:
        twin = ours(**arguments_of(step, _parameters(ours)))
    except (AttributeError, TypeError, ValueError):  # The original will do what it does with such settings.
        return None
    if ours is augment.AutoAugment:
        twin.policies = policies_of(step)
    return twin


@functools.cache
def _parameters(cls: type) -> list[str]:
    parameters = inspect.signature(cls).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
