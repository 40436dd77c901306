// Colour operations, each with the bytes that torchvision gets from Pillow, or from torch.
#pragma once

#include "image.h"

namespace stoker::colour {

// A factor of 1 changes nothing.
Image brightness(const Image& image, float factor, Scratch& scratch);
Image contrast(const Image& image, float factor, Scratch& scratch);
Image saturation(const Image& image, float factor, Scratch& scratch);
Image sharpness(const Image& image, float factor, Scratch& scratch);

// `shift` is in 256ths of the colour wheel.
Image hue(const Image& image, int shift, Scratch& scratch);
Image grey(const Image& image, int channels, Scratch& scratch);
Image posterize(const Image& image, int bits, Scratch& scratch);
// Inverts the values from `threshold` up.
Image solarize(const Image& image, double threshold, Scratch& scratch);
Image autocontrast(const Image& image, Scratch& scratch);
Image equalize(const Image& image, Scratch& scratch);
// `tables` holds 256 results for each of three channels.
inline constexpr size_t kTableSize = 3 * 256;
Image look_up(const Image& image, const uint8_t* tables, Scratch& scratch);
// Channel c of the result is channel order[c] of the image.
Image permute(const Image& image, Colour order, Scratch& scratch);

// These round as torch does on a uint8 tensor.
Image tensor_blend(const Image& image, float base, double factor, Scratch& scratch);
Image tensor_saturation(const Image& image, double factor, Scratch& scratch);
Image tensor_hue(const Image& image, double turns, bool by_hsv, Scratch& scratch);
Image tensor_grey(const Image& image, Scratch& scratch);

}  // namespace stoker::colour
