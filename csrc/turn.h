// How a stored image is turned to stand upright: first transposed, then flipped.
#pragma once

#include "image.h"

namespace stoker {

struct Turn {
    bool transposed = false, across = false, down = false;

    // EXIF numbers its orientations from 1 to 8. Any other number turns nothing.
    static Turn of_orientation(uint32_t n) {
        return {5 <= n && n <= 8, n == 2 || n == 3 || n == 6 || n == 7, n == 3 || n == 4 || n == 7 || n == 8};
    }
    explicit operator bool() const { return transposed || across || down; }
    Shape upright(Shape stored) const {
        return transposed ? Shape{stored.width, stored.height, stored.channels} : stored;
    }
    // Where a box of the upright image lies in the stored one.
    Box stored(Box box, Shape upright) const {
        if (across) box.left = upright.width - box.right();
        if (down) box.top = upright.height - box.bottom();
        return transposed ? Box{box.left, box.top, box.width, box.height} : box;
    }
};

}  // namespace stoker
