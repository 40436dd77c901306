#include "pixels.h"

#include "kernels.h"

namespace stoker {

Image Pixels::read(Box box, Scratch& scratch) const {
    const int channels = shape.channels;
    const Shape part = {box.height, box.width, channels};
    const uint8_t* corner = data + box.top * row_stride + box.left * pixel_stride;
    const bool interleaved = channels == 1 || channel_stride == 1;
    const bool packed = interleaved && pixel_stride == channels;

    // No operation writes to its input.
    const Image view = {part, const_cast<uint8_t*>(corner), row_stride};
    if (packed && row_stride >= ptrdiff_t(view.row_bytes()) &&
        end - view.row(box.height - 1) >= ptrdiff_t(view.row_bytes() + kSlack))
        return view;

    if (channels == 3 && pixel_stride == 1 && row_stride == shape.width && shape.width <= 64) {
        // Short rows of planes are too short for vectors, so they go as one.
        const Image rows = scratch.fresh({box.height, shape.width, 3});
        kernels().from_planes(corner - box.left, channel_stride, rows.data, size_t(box.height) * shape.width);
        return rows.part({0, box.left, box.height, box.width});
    }
    const Image out = scratch.fresh(part);
    for (int y = 0; y < box.height; ++y) {
        const uint8_t* from = view.row(y);
        uint8_t* to = out.row(y);
        if (packed) {
            copy_row(to, from, out.row_bytes());
        } else if (channels == 3 && pixel_stride == 1) {
            kernels().from_planes(from, channel_stride, to, box.width);
        } else if (channels == 3 && interleaved && pixel_stride == 4 && end - from >= 4 * box.width) {
            kernels().drop_fourth(from, to, box.width);
        } else {
            for (int x = 0; x < box.width; ++x)
                for (int c = 0; c < channels; ++c) *to++ = from[x * pixel_stride + c * channel_stride];
        }
    }
    return out;
}

}  // namespace stoker
