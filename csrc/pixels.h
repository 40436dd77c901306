// An image that is decoded already, in someone else's memory and with any strides.
#pragma once

#include "image.h"

namespace stoker {

struct Pixels {
    Shape shape;
    const uint8_t* data;
    ptrdiff_t row_stride, pixel_stride, channel_stride;
    // One past the last byte that may be read.
    const uint8_t* end;

    // A view of `box` where the layout allows one, else a copy.
    Image read(Box box, Scratch& scratch) const;
};

}  // namespace stoker
