#include "colour.h"

#include <cmath>
#include <numeric>

#include "kernels.h"

namespace stoker::colour {
namespace {

using Table = std::array<uint8_t, 256>;
using Histogram = std::array<uint32_t, 256>;

template <class Row>
Image by_rows(const Image& image, int channels, Scratch& scratch, Row row) {
    const Image out = scratch.fresh({image.height, image.width, channels});
    for (int y = 0; y < image.height; ++y) row(image.row(y), out.row(y));
    return out;
}

template <class Value>
Image by_values(const Image& image, Scratch& scratch, Value value) {
    return by_rows(image, image.channels, scratch, [&](const uint8_t* in, uint8_t* out) {
        std::transform(in, in + image.row_bytes(), out, value);
    });
}

// Maps each channel through the table that `table_for` makes of that channel's histogram.
Image by_histogram(const Image& image, Scratch& scratch, Table (*table_for)(const Histogram&)) {
    const size_t count = image.row_bytes(), channels = image.channels;
    std::array<Histogram, 3> histograms{};
    for (int y = 0; y < image.height; ++y) {
        const uint8_t* row = image.row(y);
        for (size_t i = 0; i < count; i += channels)
            for (size_t c = 0; c < channels; ++c) ++histograms[c][row[i + c]];
    }
    std::array<uint8_t, kTableSize> tables;
    for (size_t c = 0; c < channels; ++c) std::ranges::copy(table_for(histograms[c]), &tables[256 * c]);
    return look_up(image, tables.data(), scratch);
}

std::pair<int, int> extremes(const Histogram& histogram) {
    int darkest = 0, brightest = 255;
    while (histogram[darkest] == 0) ++darkest;
    while (histogram[brightest] == 0) --brightest;
    return {darkest, brightest};
}

Table identity() {
    Table table;
    std::iota(table.begin(), table.end(), 0);
    return table;
}

Table stretching(const Histogram& histogram) {
    const auto [darkest, brightest] = extremes(histogram);
    Table table = identity();
    if (darkest == brightest) return table;
    const double gain = 255.0 / (brightest - darkest);
    for (int v = darkest; v <= brightest; ++v) table[v] = uint8_t(v * gain - darkest * gain);
    return table;
}

Table flattening(const Histogram& histogram) {
    const int brightest = extremes(histogram).second;
    const uint32_t per_level = std::accumulate(histogram.begin(), histogram.begin() + brightest, 0u) / 255;
    Table table = identity();
    if (per_level == 0) return table;
    uint32_t darker = 0;
    for (int v = 0; v < 256; darker += histogram[v++])
        table[v] = uint8_t(std::min((darker + per_level / 2) / per_level, 255u));
    return table;
}

Image blend_with_level(const Image& image, uint8_t level, float factor, Scratch& scratch) {
    const size_t count = image.row_bytes();
    const uint8_t* base = static_cast<uint8_t*>(std::memset(scratch.bytes(count), level, count));
    return by_rows(image, image.channels, scratch,
                   [&](const uint8_t* in, uint8_t* out) { kernels().blend(base, in, factor, out, count); });
}

template <class Blend>
Image blend_with_luma(const Image& image, decltype(Kernels::luma) luma_of, Scratch& scratch, Blend blend) {
    if (image.channels == 1) return image;
    uint8_t* luma = scratch.bytes(4 * size_t(image.width));
    uint8_t* base = luma + image.width;
    return by_rows(image, 3, scratch, [&](const uint8_t* in, uint8_t* out) {
        luma_of(in, luma, image.width);
        kernels().triple(luma, base, image.width);
        blend(base, in, out);
    });
}

}  // namespace

Image brightness(const Image& image, float factor, Scratch& scratch) {
    return blend_with_level(image, 0, factor, scratch);
}

Image contrast(const Image& image, float factor, Scratch& scratch) {
    std::vector<uint8_t> luma(image.width);
    uint64_t total = 0;
    for (int y = 0; y < image.height; ++y) {
        const uint8_t* row = image.row(y);
        if (image.channels == 3) kernels().luma(row, luma.data(), image.width), row = luma.data();
        total += std::accumulate(row, row + image.width, 0u);
    }
    const double mean = double(total) / (double(image.height) * image.width);
    return blend_with_level(image, uint8_t(mean + 0.5), factor, scratch);
}

Image saturation(const Image& image, float factor, Scratch& scratch) {
    return blend_with_luma(image, kernels().luma, scratch, [&](In base, In in, Out out) {
        kernels().blend(base, in, factor, out, image.row_bytes());
    });
}

Image sharpness(const Image& image, float factor, Scratch& scratch) {
    if (image.height < 3 || image.width < 3) return image;
    const size_t count = image.row_bytes(), step = image.channels;
    uint8_t* base = scratch.bytes(count);
    return by_rows(image, image.channels, scratch, [&](const uint8_t* in, uint8_t* out) {
        // The outermost pixels are not smoothed.
        std::memcpy(base, in, count);
        if (in != image.row(0) && in != image.row(image.height - 1))
            kernels().smooth(in + step, image.stride, step, base + step, count - 2 * step);
        kernels().blend(base, in, factor, out, count);
    });
}

Image hue(const Image& image, int shift, Scratch& scratch) {
    if (image.channels == 1) return image;
    return by_rows(image, 3, scratch,
                   [&](const uint8_t* in, uint8_t* out) { kernels().turn_hue(in, shift, out, image.width); });
}

Image grey(const Image& image, int channels, Scratch& scratch) {
    const auto convert = [&](const Image& from, int to_channels, auto kernel) {
        return by_rows(from, to_channels, scratch,
                       [&](const uint8_t* in, uint8_t* out) { kernel(in, out, from.width); });
    };
    const Image luma = image.channels == 3 ? convert(image, 1, kernels().luma) : image;
    return channels == 3 ? convert(luma, 3, kernels().triple) : luma;
}

Image posterize(const Image& image, int bits, Scratch& scratch) {
    const uint8_t kept = uint8_t(0xff00 >> bits);
    return by_values(image, scratch, [kept](uint8_t v) { return uint8_t(v & kept); });
}

Image solarize(const Image& image, double threshold, Scratch& scratch) {
    if (threshold > 255) return image;
    const uint8_t first = uint8_t(std::ceil(std::max(threshold, 0.0)));
    return by_values(image, scratch, [first](uint8_t v) { return v < first ? v : uint8_t(~v); });
}

Image autocontrast(const Image& image, Scratch& scratch) { return by_histogram(image, scratch, stretching); }

Image equalize(const Image& image, Scratch& scratch) { return by_histogram(image, scratch, flattening); }

Image look_up(const Image& image, const uint8_t* tables, Scratch& scratch) {
    if (image.channels == 1) return by_values(image, scratch, [tables](uint8_t v) { return tables[v]; });
    return by_rows(image, 3, scratch, [tables, count = image.row_bytes()](In in, Out out) {
        for (size_t i = 0; i < count; i += 3)
            out[i] = tables[in[i]], out[i + 1] = tables[256 + in[i + 1]],
            out[i + 2] = tables[512 + in[i + 2]];
    });
}

Image permute(const Image& image, Colour order, Scratch& scratch) {
    if (image.channels == 1) return image;
    const size_t width = image.width;
    uint8_t* planes = scratch.bytes(6 * width);
    return by_rows(image, 3, scratch, [&](const uint8_t* in, uint8_t* out) {
        kernels().to_planes(in, planes, width, width);
        for (int c = 0; c < 3; ++c) std::memcpy(planes + (3 + c) * width, planes + order[c] * width, width);
        kernels().from_planes(planes + 3 * width, width, out, width);
    });
}

Image tensor_blend(const Image& image, float base, double factor, Scratch& scratch) {
    return by_rows(image, image.channels, scratch, [&](const uint8_t* in, uint8_t* out) {
        kernels().tensor_blend_level(base, in, float(factor), float(1 - factor), out, image.row_bytes());
    });
}

Image tensor_saturation(const Image& image, double factor, Scratch& scratch) {
    return blend_with_luma(image, kernels().tensor_luma, scratch, [&](In base, In in, Out out) {
        kernels().tensor_blend(base, in, float(factor), float(1 - factor), out, image.row_bytes());
    });
}

Image tensor_hue(const Image& image, double turns, bool by_hsv, Scratch& scratch) {
    if (image.channels == 1) return image;
    return by_rows(image, 3, scratch, [&](const uint8_t* in, uint8_t* out) {
        by_hsv ? kernels().turn_hue_by_hsv(in, float(turns), out, image.width)
               : kernels().turn_hue_by_wheel(in, float(6 * turns), out, image.width);
    });
}

Image tensor_grey(const Image& image, Scratch& scratch) {
    if (image.channels == 1) return image;
    return by_rows(image, 1, scratch,
                   [&](const uint8_t* in, uint8_t* out) { kernels().tensor_luma(in, out, image.width); });
}

}  // namespace stoker::colour
