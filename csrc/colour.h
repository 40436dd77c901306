// Colour operations, each with the bytes that torchvision gets from Pillow.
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

}  // namespace stoker::colour
