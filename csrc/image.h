// Images as the core sees them: rows of interleaved bytes, with one channel or three.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "compiler.h"

namespace stoker {

// Kernels may read this many bytes past any pixel, and write as many past a row of a fresh image.
inline constexpr size_t kSlack = 64;

// Together these keep every count of an image's bytes within an int.
inline constexpr int kMaxSide = 1 << 20;
inline constexpr int64_t kMaxPixels = 1 << 29;

using Colour = std::array<uint8_t, 3>;

struct Shape {
    int height, width, channels;
    bool operator==(const Shape&) const = default;
};

struct Box {
    int top, left, height, width;

    static Box whole(Shape shape) { return {0, 0, shape.height, shape.width}; }
    int bottom() const { return top + height; }
    int right() const { return left + width; }
    bool empty() const { return height <= 0 || width <= 0; }
    Box moved(int down, int across) const { return {top + down, left + across, height, width}; }
    Box operator&(Box other) const {
        const int y = std::max(top, other.top), x = std::max(left, other.left);
        return {y, x, std::min(bottom(), other.bottom()) - y, std::min(right(), other.right()) - x};
    }
    bool operator==(const Box&) const = default;
};

// A view of pixels that something else owns.
struct Image : Shape {
    uint8_t* data;
    ptrdiff_t stride;

    uint8_t* row(int y) const { return data + y * stride; }
    size_t row_bytes() const { return size_t(width) * channels; }
    Image part(Box box) const {
        return {{box.height, box.width, channels}, row(box.top) + ptrdiff_t(box.left) * channels, stride};
    }
};

// Memory that is reused from image to image. Growing it loses the content.
class Buffer {
public:
    uint8_t* reserve(size_t bytes) {
        if (bytes + kSlack > capacity_) {
            release();
            data_.reset(new uint8_t[bytes + kSlack]);
            capacity_ = bytes + kSlack;
        }
        return data_.get();
    }
    void release() { data_.reset(), capacity_ = 0; }
    uint8_t* data() const { return data_.get(); }
    size_t capacity() const { return capacity_; }

private:
    std::unique_ptr<uint8_t[]> data_;
    size_t capacity_ = 0;
};

// Lends three buffers in turn, so an operation may take two fresh images while it reads its input.
class Scratch {
public:
    Image fresh(Shape shape) {
        const size_t stride = size_t(shape.width) * shape.channels;
        return {shape, bytes(stride * shape.height), ptrdiff_t(stride)};
    }
    uint8_t* bytes(size_t count) { return buffers_[turn_++ % buffers_.size()].reserve(count); }
    void restart() { turn_ = 0; }
    // One huge image should not cost its memory for ever.
    void shrink() {
        for (Buffer& buffer : buffers_)
            if (buffer.capacity() > kKeptBytes) buffer.release();
    }

private:
    static constexpr size_t kKeptBytes = 48 << 20;
    std::array<Buffer, 3> buffers_;
    size_t turn_ = 0;
};

// Rows of a crop are too short for the processor to see the next one coming.
inline void prefetch(const uint8_t* start, size_t count) {
    for (size_t i = 0; i < count; i += 64) prefetch_line(start + i);
}

// A memcpy without the call, which would dominate on the rows of small images.
inline void copy_row(uint8_t* to, const uint8_t* from, size_t count) {
    if (count < 32 || count > 256) return void(std::memcpy(to, from, count));
    for (size_t i = 0; i < count - 32; i += 32) std::memcpy(to + i, from + i, 32);
    std::memcpy(to + count - 32, from + count - 32, 32);
}

}  // namespace stoker
