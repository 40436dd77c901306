"""Pixels that do not exist yet: a source, or one instruction on other such pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from stoker.base.context import current, plain_path
from stoker.core.program import Instruction, Program
from stoker.core.render import render_pixels
from stoker.core.sources import File, Pixels, to_pillow

#: Pillow's own way to what an instruction gives, for when the core fails.
ByPillow = Callable[[Image.Image], Image.Image]

# Bounds the recursion through a loop that edits an image again and again.
_MAX_DEPTH = 48


class Reuse:
    """Predicts whether a file will be rendered again, as in multi-crop, from the files before it."""

    def __init__(self) -> None:
        self._credit = 0

    def note(self) -> None:
        self._credit += 1

    def expected(self) -> bool:
        expected, self._credit = self._credit > 0, max(self._credit - 1, 0)
        return expected


class DeferredPixels:
    """Their values never change, so any number of images may share them."""

    __slots__ = (
        "_by_pillow",
        "_depth",
        "_reuse",
        "_source",
        "_uses",
        "instruction",
        "parent",
        "shape",
        "small_crops",
    )

    def __init__(
        self, source: File | Pixels | None, shape: tuple[int, ...], reuse: Reuse | None = None
    ) -> None:
        #: Height, width and channels.
        self.shape = shape
        self.parent: DeferredPixels | None = None
        self.instruction: Instruction = ()
        self._source, self._reuse = source, reuse
        self._by_pillow: ByPillow = Image.Image.copy
        self._uses = self._depth = self.small_crops = 0

    def then(self, instruction: Instruction, shape: tuple[int, ...], by_pillow: ByPillow) -> "DeferredPixels":
        if self._depth >= _MAX_DEPTH:
            self.array()
        child = DeferredPixels(None, shape)
        child.parent, child.instruction, child._by_pillow = self, instruction, by_pillow
        child._depth = self._depth + 1
        return child

    def program(self) -> Program:
        """What computes these pixels. Work that an earlier program did too is done now, and kept."""
        self._uses += 1
        if self._reuse is not None and self._uses == 2:
            self._reuse.note()
        if self._uses > 1 or (self._reuse is not None and self._reuse.expected()):
            return Program.of(self.array())
        return self._own_program()

    def _own_program(self) -> Program:
        if self._source is not None:
            return Program.of(self._source)
        assert self.parent is not None
        program = self.parent.program()
        program.instructions.append(self.instruction)
        program.height, program.width, program.channels = self.shape
        return program

    def array(self) -> Pixels:
        """The pixels, HWC. They are kept, so the caller must not write to them."""
        if not isinstance(self._source, np.ndarray):
            self._source, self._depth = self._render(), 0
        return self._source

    def _render(self) -> Pixels:
        try:
            return render_pixels(self._own_program())
        except Exception as error:
            failure = error.with_traceback(None)
        with plain_path():
            pixels: Any = np.atleast_3d(np.asarray(self._replay()))
        current.context.timer.used().note_failure("Rendering an image", failure)
        return pixels  # type: ignore[no-any-return]

    def _replay(self) -> Image.Image:
        if self._source is not None:
            return self._source.by_pillow() if isinstance(self._source, File) else to_pillow(self._source)
        assert self.parent is not None
        return self._by_pillow(self.parent._replay())

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    def root(self) -> "DeferredPixels":
        root = self
        while root.parent is not None:
            root = root.parent
        return root

    def covers_file(self) -> bool:
        """Whether these are a photo's pixels at the size of its file."""
        root = self.root()
        return root._reuse is not None and self.area == root.area
