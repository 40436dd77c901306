"""Transforms made of other transforms, or of any callables."""

import bisect
import itertools
import textwrap
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Any, ClassVar

import torch

from stoker.base.tree import map_leaves
from stoker.transforms.arguments import Size, check_fraction
from stoker.transforms.base import Transform
from stoker.transforms.rng import Rng, fresh_rng

Step = Callable[..., Any]
Steps = Sequence[Step] | torch.nn.ModuleList


class Container(Transform):
    """Runs some of the steps in `transforms`, a list that stays the user's to change."""

    _shown: ClassVar[tuple[str, ...] | None] = ()

    def __init__(self, transforms: Steps) -> None:
        super().__init__()
        if not isinstance(transforms, Sized):
            raise TypeError(f"{type(self).__name__} takes a list of callables, not {transforms!r}.")
        self.transforms: Any = transforms

    def chosen(self, params: Any) -> Iterable[Step]:
        """The steps that a draw stands for."""
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Any:
        # Each step gets as many arguments as the caller gave.
        spread = len(inputs) > 1
        sample = inputs if spread else inputs[0]
        for step in self.chosen(self.draw(fresh_rng(), (0, 0)) if self.random else None):
            sample = step(*sample) if spread else step(sample)
        return sample

    def __repr__(self) -> str:
        lines = "\n".join(filter(None, [self.extra_repr(), *map(str, self.transforms)]))
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '    ')}\n)"


class Chain(Container):
    """Run all the steps, one after another."""

    def chosen(self, params: Any) -> Iterable[Step]:
        return self.transforms  # type: ignore[no-any-return]


class RandomApply(Container):
    """Run all the steps with probability `p`, and otherwise none."""

    random = True
    _shown = ("p",)

    def __init__(self, transforms: Steps, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = check_fraction(p, "p")

    def draw(self, rng: Rng, size: Size) -> Any:
        return rng.random() < self.p

    def chosen(self, params: bool) -> Iterable[Step]:
        return self.transforms if params else ()


class RandomChoice(Container):
    """Run one of the steps, picked with the weights `p` or evenly."""

    random = True
    _shown = ("p",)

    def __init__(self, transforms: Steps, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        if p is not None and not isinstance(p, Sequence):
            raise TypeError(f"p is a list with a weight for each step, not {p!r}.")
        self.p = p
        self._running_totals()

    def _running_totals(self) -> list[float]:
        weights = [1.0] * len(self.transforms) if self.p is None else self.p
        if len(weights) != len(self.transforms) or sum(weights) <= 0 or min(weights) < 0:
            raise ValueError(f"RandomChoice cannot pick one of {len(self.transforms)} steps with p={self.p}.")
        return list(itertools.accumulate(weights))

    def draw(self, rng: Rng, size: Size) -> int:
        totals = self._running_totals()
        return bisect.bisect(totals, rng.random() * totals[-1], hi=len(totals) - 1)

    def chosen(self, params: int) -> Iterable[Step]:
        return [self.transforms[params]]


class RandomOrder(Container):
    """Run all the steps, in a random order."""

    random = True

    def draw(self, rng: Rng, size: Size) -> list[int]:
        return rng.permutation(len(self.transforms))

    def chosen(self, params: list[int]) -> Iterable[Step]:
        return [self.transforms[index] for index in params]


class Identity(Transform):
    """Change nothing."""

    def forward(self, *inputs: Any) -> Any:
        return inputs if len(inputs) > 1 else inputs[0]

    def transform(self, inpt: Any, params: Any) -> Any:
        return inpt


class Lambda(Transform):
    """Call the function `lambd` on the input.

    With `types`, or with several inputs, it is called on each value inside them that has one of the types.
    """

    _shown = ()

    def __init__(self, lambd: Step, *types: type) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"Lambda takes a callable, not {lambd!r}.")
        self.lambd = lambd
        self.types = types

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) == 1 and not self.types:
            return self.lambd(inputs[0])
        return map_leaves(lambda leaf: self.transform(leaf, {}), inputs if len(inputs) > 1 else inputs[0])

    def transform(self, inpt: Any, params: Any) -> Any:
        return self.lambd(inpt) if isinstance(inpt, self.types or object) else inpt
