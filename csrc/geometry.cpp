#include "geometry.h"

#include <cmath>

namespace stoker {
namespace {

void paint(const Image& image, Colour fill) {
    const size_t count = image.row_bytes() * image.height;
    if (image.channels == 1 || (fill[0] == fill[1] && fill[1] == fill[2])) {
        std::memset(image.data, fill[0], count);
    } else {
        for (size_t i = 0; i < image.row_bytes(); i += 3) std::memcpy(image.data + i, fill.data(), 3);
        for (int y = 1; y < image.height; ++y) std::memcpy(image.row(y), image.data, image.row_bytes());
    }
}

void copy_pixel(uint8_t* to, const uint8_t* from, int channels) {
    channels == 3 ? std::memcpy(to, from, 3) : std::memcpy(to, from, 1);
}

// The index within `length` that stands in for `i`.
int fold(int i, int length, Border border) {
    if (0 <= i && i < length) return i;
    if (border == Border::Edge || length == 1) return std::clamp(i, 0, length - 1);
    const int repeated = border == Border::Symmetric, period = 2 * (length - 1 + repeated);
    const int phase = (i % period + period) % period;
    return phase < length ? phase : period - phase - repeated;
}

// Calls `position(x, y)` for the pixels in reading order, and copies the input pixel that it names.
template <class Position>
void gather(const Image in, const Image out, Position position) {
    uint8_t* to = out.data;
    for (int y = 0; y < out.height; ++y)
        for (int x = 0; x < out.width; ++x, to += out.channels) {
            const auto [u, v] = position(x, y);
            if (0 <= u && u < in.width && 0 <= v && v < in.height)
                copy_pixel(to, in.row(int(v)) + int(u) * in.channels, in.channels);
        }
}

bool fits_fixed_point(const Matrix& m, Shape shape) {
    for (const int x : {0, shape.width})
        for (const int y : {0, shape.height})
            if (std::abs(x * m[0] + y * m[1] + m[2]) >= 32768 ||
                std::abs(x * m[3] + y * m[4] + m[5]) >= 32768)
                return false;
    return true;
}

// Pillow steps in 16.16 fixed point where it can, except for a mere scaling, and otherwise in doubles.
void warp_nearest(const Image& in, const Matrix& m, const Image& out) {
    if ((m[1] != 0 || m[3] != 0) && fits_fixed_point(m, out)) {
        const auto fix = [](double value) { return int64_t(std::floor(value * 65536 + 0.5)); };
        const int64_t ux = fix(m[0]), uy = fix(m[1]), u0 = fix(m[2] + m[0] / 2 + m[1] / 2);
        const int64_t vx = fix(m[3]), vy = fix(m[4]), v0 = fix(m[5] + m[3] / 2 + m[4] / 2);
        return gather(in, out, [=](int x, int y) {
            return std::pair((u0 + x * ux + y * uy) >> 16, (v0 + x * vx + y * vy) >> 16);
        });
    }
    std::pair row(m[2] + m[1] / 2 + m[0] / 2, m[5] + m[4] / 2 + m[3] / 2), at = row;
    gather(in, out, [m, row, at](int x, int y) mutable {
        if (x > 0) return at = {at.first + m[0], at.second + m[3]};
        if (y > 0) row = {row.first + m[1], row.second + m[4]};
        return at = row;
    });
}

}  // namespace

Image window(const Image& image, Box box, Border border, Colour fill, Scratch& scratch) {
    const Box inside = box & Box::whole(image);
    if (inside == box) return image.part(box);
    const int channels = image.channels;
    const Image out = scratch.fresh({box.height, box.width, channels});
    if (border == Border::Constant) {
        paint(out, fill);
        if (inside.empty()) return out;
        const Image from = image.part(inside), to = out.part(inside.moved(-box.top, -box.left));
        for (int y = 0; y < from.height; ++y) copy_row(to.row(y), from.row(y), from.row_bytes());
        return out;
    }
    for (int y = 0; y < box.height; ++y) {
        const uint8_t* from = image.row(fold(box.top + y, image.height, border));
        for (int x = box.left; x < box.right();) {
            const int run = x == inside.left && inside.width > 0 ? inside.width : 1;
            copy_row(out.row(y) + (x - box.left) * channels, from + fold(x, image.width, border) * channels,
                     size_t(run) * channels);
            x += run;
        }
    }
    return out;
}

Image flip(Image image, bool across, bool down, Scratch& scratch) {
    if (down) image = {image, image.row(image.height - 1), -image.stride};
    if (!across) return image;
    const Image out = scratch.fresh(image);
    kernels().mirror(image, out);
    return out;
}

Image transpose(const Image& image, Scratch& scratch) {
    // In tiles, so that both images stay in the cache.
    constexpr int kTile = 32;
    const Image in = image, out = scratch.fresh({image.width, image.height, image.channels});
    for (int top = 0; top < out.height; top += kTile)
        for (int left = 0; left < out.width; left += kTile)
            for (int y = top; y < std::min(top + kTile, out.height); ++y)
                for (int x = left; x < std::min(left + kTile, out.width); ++x)
                    copy_pixel(out.row(y) + x * in.channels, in.row(x) + y * in.channels, in.channels);
    return out;
}

Image warp(const Image& image, const Matrix& m, Shape shape, Filter filter, Colour fill, Scratch& scratch) {
    const Image out = scratch.fresh(shape);
    paint(out, fill);
    (filter == Filter::Nearest    ? warp_nearest
     : filter == Filter::Bilinear ? kernels().warp_bilinear
                                  : kernels().warp_bicubic)(image, m, out);
    return out;
}

}  // namespace stoker
