// Moving pixels about: padding, flips and affine warps.
#pragma once

#include "resample.h"

namespace stoker {

enum class Border { Constant, Edge, Reflect, Symmetric };

// The pixels under `box`, which may reach beyond the image.
Image window(const Image& image, Box box, Border border, Colour fill, Scratch& scratch);

Image flip(Image image, bool across, bool down, Scratch& scratch);

// Swaps rows and columns.
Image transpose(const Image& image, Scratch& scratch);

// Rounds as Pillow does.
Image warp(const Image& image, const Matrix& m, Shape shape, Filter filter, Colour fill, Scratch& scratch);

}  // namespace stoker
