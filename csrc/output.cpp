#include "output.h"

#include <cmath>
#include <stdexcept>

namespace stoker {
namespace {

Scaling scaling(double unit, float mean, float deviation) {
    return {float(unit), float(unit - float(unit)), mean, deviation, 1 / deviation};
}

bool reproduces(const Scaling& s, const uint8_t* table) {
    float results[256];
    for (int v = 0; v < 256; ++v) {
        const float centred = std::fma(float(v), s.unit, float(v) * s.unit_rest) - s.mean;
        const float guess = centred * s.gain;
        results[v] = std::fma(std::fma(-guess, s.deviation, centred), s.gain, guess);
    }
    return std::memcmp(results, table, sizeof results) == 0;
}

}  // namespace

Output::Output(std::span<const uint8_t> table, int channels, int item_size, bool channels_last,
               std::span<const float> mean, std::span<const float> deviation)
    : table_(table.begin(), table.end()),
      channels_(channels),
      item_size_(item_size),
      channels_last_(channels_last),
      copies_bytes_(item_size == 1) {
    if (channels != 1 && channels != 3) throw std::invalid_argument("an output has 1 or 3 channels");
    if (item_size != 1 && item_size != 2 && item_size != 4 && item_size != 8)
        throw std::invalid_argument("an output's numbers have 1, 2, 4 or 8 bytes");
    if (table.size() != size_t(256 * channels * item_size) || mean.size() != size_t(channels) ||
        deviation.size() != size_t(channels))
        throw std::invalid_argument("each channel needs 256 results, a mean and a deviation");

    for (size_t i = 0; i < table.size(); ++i) copies_bytes_ &= table[i] == uint8_t(i);
    if (item_size != 4) return;
    // Some steps divide by 255, some multiply by its rounded reciprocal, and some do not scale.
    for (const double unit : {1.0 / 255, double(float(1.0 / 255)), 1.0}) {
        for (int c = 0; c < channels; ++c)
            if (const Scaling s = scaling(unit, mean[c], deviation[c]); reproduces(s, &table[1024 * c]))
                scalings_.push_back(s);
        if (scalings_.size() == size_t(channels)) return;
        scalings_.clear();
    }
}

template <class Item>
void Output::look_up(const Image& image, Item* out) const {
    const size_t width = image.width, channels = channels_;
    const size_t step = channels_last_ ? channels : 1, plane = channels_last_ ? 1 : width * image.height;
    for (int y = 0; y < image.height; ++y, out += width * step)
        for (size_t c = 0; c < channels; ++c) {
            const Item* table = reinterpret_cast<const Item*>(table_.data()) + 256 * c;
            const uint8_t* from = image.row(y) + c;
            Item* to = out + c * plane;
#pragma GCC unroll 8
            for (size_t x = 0; x < width; ++x) to[x * step] = table[from[x * channels]];
        }
}

void Output::write(Image image, uint8_t* out, bool exceeds_cache) const {
    // Rows that follow one another without a gap make one long row.
    if (image.stride == ptrdiff_t(image.row_bytes()))
        image = {{1, image.height * image.width, image.channels}, image.data, 0};
    const Kernels& set = kernels();
    const bool planes = channels_ == 3 && !channels_last_;
    const size_t width = image.width;

    if (copies_bytes_) {
        for (int y = 0; y < image.height; ++y)
            planes ? set.to_planes(image.row(y), out + y * width, width * image.height, width)
                   : copy_row(out + y * image.row_bytes(), image.row(y), image.row_bytes());
    } else if (uses_arithmetic() && set.scale_to_planes && width >= 8) {
        const bool streams =
            exceeds_cache && set.stream_to_planes && width % 8 == 0 && uintptr_t(out) % 32 == 0;
        const auto scale = !planes   ? set.scale_interleaved
                           : streams ? set.stream_to_planes
                                     : set.scale_to_planes;
        scale(image, scalings_.data(), reinterpret_cast<float*>(out));
    } else if (item_size_ == 1) {
        look_up(image, out);
    } else if (item_size_ == 2) {
        look_up(image, reinterpret_cast<uint16_t*>(out));
    } else if (item_size_ == 4) {
        look_up(image, reinterpret_cast<uint32_t*>(out));
    } else {
        look_up(image, reinterpret_cast<uint64_t*>(out));
    }
}

}  // namespace stoker
