// Pillow's Gaussian blur: three box blurs along each axis, each rounded to bytes.
#pragma once

#include "image.h"

namespace stoker {

// The time grows with the radius, and Pillow's does not.
inline constexpr double kMaxBlurRadius = 16;

// A radius is the Gaussian's standard deviation.
Image gaussian_blur(Image image, float across, float down, Scratch& scratch);

}  // namespace stoker
