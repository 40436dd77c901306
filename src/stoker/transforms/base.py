"""What every transform does: draw parameters once, then apply them to each leaf of the sample."""

import enum
import warnings
from typing import Any, ClassVar, Self

import numpy as np
import PIL.Image
import torch

from stoker.base.tree import leaves_of, map_leaves
from stoker.compat.definitions import home_of
from stoker.compat.torch_modules import is_altered
from stoker.transforms.arguments import Size, check_fraction
from stoker.transforms.functional.inputs import tensor_from_array
from stoker.transforms.rng import Rng, fresh_rng
from stoker.transforms.samples import common_size, not_an_image, roles_of, size_of
from stoker.tv_tensors.standalone import Mask

HOME = "stoker.transforms"
_PRINTABLE = (int, float, str, tuple, list, dict, enum.Enum, torch.dtype, type(None))


class Transform(torch.nn.Module):
    """The base class of transforms that move an image and its targets together.

    A subclass defines `transform`, which is called for the image and for each target. For random
    parameters, also set `random = True` and define `draw`, or define `make_params` as in torchvision.
    """

    # In a slot, so that copies and pickles are made without it.
    __slots__ = ("_plan",)
    _plan: Any

    #: Whether `draw` needs random numbers. Otherwise it is given None for its `rng`.
    random: ClassVar[bool] = False
    #: Whether `draw` depends on the size, which the leaves must then share.
    _needs_size: ClassVar[bool] = True
    #: The attributes that the repr shows; by default, all the public ones.
    _shown: ClassVar[tuple[str, ...] | None] = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # torchvision's Compose and ToTensor are no modules, so their subclasses often skip super().__init__.
        step = super().__new__(cls)
        torch.nn.Module.__init__(step)
        return step

    def draw(self, rng: Rng, size: Size) -> Any:
        """Choose the parameters of one call with `rng`, for an image whose height and width are `size`."""
        return {}

    def transform(self, inpt: Any, params: Any) -> Any:
        """Apply the parameters to one image, mask, or set of boxes or points."""
        raise NotImplementedError(f"{type(self).__name__} must define transform(inpt, params).")

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        """Raise if this transform cannot take these values of the sample."""

    def make_params(self, flat_inputs: list[Any]) -> Any:
        """Choose the parameters of one call, given the values that will be transformed."""
        if type(self).draw is Transform.draw:
            return {}
        rng: Any = fresh_rng() if self.random else None
        return self.draw(rng, common_size(flat_inputs) if self._needs_size else (0, 0))

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        if type(sample) is torch.Tensor or isinstance(sample, PIL.Image.Image):
            self.check_inputs([sample])
            if not self._takes(sample, "Image"):
                return sample
            return self.transform(sample, self.make_params([sample]))
        leaves = list(leaves_of(sample))
        self.check_inputs(leaves)
        roles = roles_of(leaves)
        if not any(roles) and type(self).__module__.startswith(HOME):
            raise not_an_image(sample)
        roles = [role or "" if self._takes(x, role) else None for x, role in zip(leaves, roles, strict=True)]
        results = iter(self._transform_leaves(leaves, roles))
        return map_leaves(lambda _: next(results), sample)

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return role is not None

    def _transform_leaves(self, leaves: list[Any], roles: list[str | None]) -> list[Any]:
        taken = [leaf for leaf, role in zip(leaves, roles, strict=True) if role is not None]
        if not taken:
            return leaves
        params = self.make_params(taken)
        return [
            leaf if role is None else self._transform_as(role, leaf, params)
            for leaf, role in zip(leaves, roles, strict=True)
        ]

    def _transform_as(self, role: str, leaf: Any, params: Any) -> Any:
        return self.transform(leaf, params)

    def _overrides_get_params(self) -> bool:
        """Subclasses written for torchvision's classic transforms change the draw this way."""
        return not home_of(self.get_params).startswith(HOME)

    def extra_repr(self) -> str:
        names = self._shown
        if names is None:
            names = tuple(name for name in vars(self) if not name.startswith("_") and name != "training")
        values = {name: getattr(self, name) for name in names}
        return ", ".join(f"{name}={value}" for name, value in values.items() if isinstance(value, _PRINTABLE))


class Geometric(Transform):
    """Moves pixels, and so masks, boxes and points too."""

    def _transform_leaves(self, leaves: list[Any], roles: list[str | None]) -> list[Any]:
        if "Image" in roles:
            image = leaves[roles.index("Image")]
            for leaf, role in zip(leaves, roles, strict=True):
                if role is None and getattr(leaf, "shape", ())[-2:] == size_of(image):
                    warnings.warn(
                        f"{type(self).__name__} leaves a plain tensor or array of the image's size as it is. "
                        "To move it with the image, wrap it in tv_tensors.Mask or tv_tensors.Image.",
                        stacklevel=2,
                    )
        return super()._transform_leaves(leaves, roles)

    def _transform_as(self, role: str, leaf: Any, params: Any) -> Any:
        if role == "Mask" and isinstance(leaf, np.ndarray):
            return self.transform(Mask(tensor_from_array(leaf)[0]), params).numpy()
        return self.transform(leaf, params)


class Photometric(Transform):
    """Changes the values of images, and leaves their targets alone."""

    _needs_size = False

    def _takes(self, leaf: Any, role: str | None) -> bool:
        return role in ("Image", "TVTensor")


class Sometimes(Transform):
    """Does one fixed thing with probability `p`. Its parameter is whether it does."""

    random = True
    _needs_size = False

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = check_fraction(p, "p")

    def draw(self, rng: Rng, size: Size) -> Any:
        return rng.random() < self.p

    def transform(self, inpt: Any, params: Any) -> Any:
        return self._operate(inpt) if params else inpt

    def _operate(self, inpt: Any) -> Any:
        raise NotImplementedError


def is_stock(step: object) -> bool:
    """Whether calling `step` runs Stoker's code and nothing else: no subclass, hook or patch."""
    return isinstance(step, Transform) and type(step).__module__.startswith(HOME) and not is_altered(step)
