// Antialiased resizing of any part of an image, with the bytes of Pillow or of torch.
#pragma once

#include "kernels.h"
#include "turn.h"

namespace stoker {

enum class Filter { Nearest, Bilinear, Bicubic };

// Whose rounding to reproduce. Each pass rounds to bytes, so the order of the two matters.
enum class Style {
    // Across and then down, with weights of 22 bits.
    Pillow,
    // Down first, when the height shrinks by more than twice what the width does.
    NewPillow,
    // Across and then down, with weights of 16 bits.
    Torch,
};

class Resampler {
public:
    // Prepares to compute the box `wanted` of the resized image.
    Resampler(Shape from, Shape to, Box wanted, Filter filter, Style style);
    // The part of the original that `run` must be given.
    Box needed() const { return needed_; }
    Image run(Image image, Scratch& scratch) const;
    // The same work on an image that is still to be turned, and whose result is too.
    Resampler before(Turn turn) const;

private:
    // Empty along an axis whose length stays.
    Taps across_, down_;
    Box needed_;
    bool down_first_;
};

}  // namespace stoker
