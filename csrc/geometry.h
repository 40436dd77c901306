// Moving pixels about: padding, flips and affine warps.
#pragma once

#include "resample.h"

namespace stoker {

enum class Border { Constant, Edge, Reflect, Symmetric };

// The pixels under `box`, which may reach beyond the image.
Image window(const Image& image, Box box, Border border, Colour fill, Scratch& scratch);

Image flip(Image image, bool across, bool down, Scratch& scratch);

// Output (x, y) comes from input (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]), rounded as in Pillow.
using Matrix = std::array<double, 6>;
Image warp(const Image& image, const Matrix& m, bool bilinear, Colour fill, Scratch& scratch);

}  // namespace stoker
