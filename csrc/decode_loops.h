// The arithmetic of decoding JPEG and PNG, as portable loops. JPEG's rounding is libjpeg-turbo's, and so
// Pillow's.
#pragma once

#include "kernels.h"

namespace stoker::loops {

inline size_t copy_stuffed(const uint8_t*& from, const uint8_t* end, uint8_t* out) {
    uint8_t* to = out;
    while (end - from >= 2) {
        const auto* escape = static_cast<const uint8_t*>(std::memchr(from, 0xff, end - from - 1));
        if (!escape) escape = end - 1;
        to = std::copy(from, escape, to), from = escape;
        if (end - from < 2 || from[1] != 0) break;
        *to++ = 0xff, from += 2;
    }
    return to - out;
}

// The inverse DCT to `kSize` samples along one axis. Row i weighs the eight frequencies for sample i, and
// with the odd ones negated for the sample that mirrors it.
template <int kSize>
struct Cosines;
template <>
struct Cosines<8> {
    static constexpr int kBits = 13;
    static constexpr int kWeights[4][8] = {{8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
                                           {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
                                           {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
                                           {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363}};
};
template <>
struct Cosines<4> {
    static constexpr int kBits = 14;
    static constexpr int kWeights[2][8] = {{16384, 20995, 15137, 7373, 0, -4926, -6270, -4176},
                                           {16384, 8697, -15137, -17799, 0, 11893, 6270, -1730}};
};
template <>
struct Cosines<2> {
    static constexpr int kBits = 15;
    static constexpr int kWeights[1][8] = {{32768, 29692, 0, -10426, 0, 6967, 0, -5906}};
};

// The pass down the columns keeps two fractional bits. The pass along the rows drops them, divides by 8 and
// adds 128.
template <int kSize>
inline constexpr int kFirstShift = Cosines<kSize>::kBits - 2;
template <int kSize>
inline constexpr int kSecondShift = Cosines<kSize>::kBits + 5;
// No image reaches this between the passes. Damage does, and libjpeg-turbo then overflows in ways that depend
// on the processor.
inline constexpr int kMaxBetweenPasses = 1 << 14;

// Transforms the first `kCount` columns, and leaves each as a row.
template <int kSize, int kCount, int kShift>
void inverse_dct_pass(const int32_t (&in)[8][kCount], int32_t offset, int32_t (&out)[kCount][kSize]) {
    for (int i = 0; i < kSize / 2; ++i)
        for (int x = 0; x < kCount; ++x) {
            int32_t sums[2] = {(2 * offset + 1) << (kShift - 1), 0};
            for (int f = 0; f < 8; ++f) sums[f % 2] += in[f][x] * Cosines<kSize>::kWeights[i][f];
            out[x][i] = (sums[0] + sums[1]) >> kShift;
            out[x][kSize - 1 - i] = (sums[0] - sums[1]) >> kShift;
        }
}

template <size_t kRows, size_t kColumns>
bool all_below(const int32_t (&values)[kRows][kColumns], int32_t power_of_two) {
    int32_t bits = 0;
    for (const auto& row : values)
        for (const int32_t value : row) bits |= std::abs(value);
    return bits < power_of_two;
}

template <int kSize>
bool inverse_dct(Block* blocks, size_t count, const uint16_t* steps, uint8_t* out, ptrdiff_t stride) {
    for (size_t b = 0; b < count; ++b, out += kSize) {
        if constexpr (kSize == 1) {
            const int level = (blocks[b].values[0] * steps[0] + 4) >> 3;
            if (std::abs(level) >= 512) return false;
            *out = uint8_t(std::clamp(level + 128, 0, 255));
        } else {
            int32_t frequencies[8][8], columns[8][kSize], rows[kSize][kSize];
            for (int i = 0; i < 64; ++i) frequencies[i / 8][i % 8] = int16_t(blocks[b].values[i] * steps[i]);
            if (!all_below(frequencies, kMaxBetweenPasses / 2)) return false;
            inverse_dct_pass<kSize, 8, kFirstShift<kSize>>(frequencies, 0, columns);
            if (!all_below(columns, kMaxBetweenPasses)) return false;
            inverse_dct_pass<kSize, kSize, kSecondShift<kSize>>(columns, 128, rows);
            for (int y = 0; y < kSize; ++y)
                for (int x = 0; x < kSize; ++x) out[y * stride + x] = uint8_t(std::clamp(rows[y][x], 0, 255));
        }
        blocks[b] = {};
    }
    return true;
}

// Doubles a row's width. Each sample is weighed 3 to 1 with its neighbour in the other row, and then across.
inline void widen_chroma(In row, In other, int left_bias, int right_bias, Out out, size_t count) {
    for (ptrdiff_t i = 0; i < ptrdiff_t(count); ++i) {
        const auto column = [&](ptrdiff_t x) { return uint16_t(3 * row[x] + other[x]); };
        const uint16_t left = uint16_t(3 * column(i) + column(i - 1) + left_bias) >> 4;
        const uint16_t right = uint16_t(3 * column(i) + column(i + 1) + right_bias) >> 4;
        const uint16_t both = uint16_t(left | right << 8);
        std::memcpy(out + 2 * i, &both, 2);
    }
}

// JFIF's factors in 16 fractional bits.
inline constexpr int kRedByCr = 91881, kGreenByCb = -22554, kGreenByCr = -46802, kBlueByCb = 116130;

inline void from_ycbcr(In luma, In cb, In cr, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        const auto level = [&](int change) {
            return uint8_t(std::clamp(luma[i] + ((change + 32768) >> 16), 0, 255));
        };
        const int blue = cb[i] - 128, red = cr[i] - 128;
        out[3 * i] = level(kRedByCr * red);
        out[3 * i + 1] = level(kGreenByCb * blue + kGreenByCr * red);
        out[3 * i + 2] = level(kBlueByCb * blue);
    }
}

// Undoes a PNG filter that predicts each byte from those to its left, above it and above its left.
template <int kStep, class Predict>
void unfilter_pixels(In in, In above, Out out, size_t count, Predict predict) {
    int left[kStep] = {}, corner[kStep] = {};
    for (size_t i = 0; i < count; i += kStep)
        for (int c = 0; c < kStep; ++c) {
            left[c] = out[i + c] = uint8_t(in[i + c] + predict(left[c], above[i + c], corner[c]));
            corner[c] = above[i + c];
        }
}

// Whichever of the three is nearest to left + up - corner, without a branch.
inline int paeth(int left, int up, int corner) {
    const int low = std::min(left, up), high = std::max(left, up), pivot = 3 * corner - left - up;
    const int unless_high = high <= pivot ? low : corner;
    return pivot <= low ? high : unless_high;
}

template <int kStep>
void unfilter_by(PngFilter filter, In in, In above, Out out, size_t count) {
    switch (filter) {
        case PngFilter::None:
            return void(std::memcpy(out, in, count));
        case PngFilter::Up:
            for (size_t i = 0; i < count; ++i) out[i] = uint8_t(in[i] + above[i]);
            return;
        case PngFilter::Sub:
            return unfilter_pixels<kStep>(in, above, out, count, [](int left, int, int) { return left; });
        case PngFilter::Average:
            return unfilter_pixels<kStep>(in, above, out, count,
                                          [](int left, int up, int) { return (left + up) >> 1; });
        case PngFilter::Paeth:
            return unfilter_pixels<kStep>(in, above, out, count, paeth);
    }
}

inline void unfilter(PngFilter filter, int step, In in, In above, Out out, size_t count) {
    if (step == 1) unfilter_by<1>(filter, in, above, out, count);
    if (step == 2) unfilter_by<2>(filter, in, above, out, count);
    if (step == 3) unfilter_by<3>(filter, in, above, out, count);
    if (step == 4) unfilter_by<4>(filter, in, above, out, count);
}

}  // namespace stoker::loops
