// Affine warps that blend pixels, with the doubles and the order of operations that Pillow's bytes need.
#pragma once

#include <array>

#include "kernels.h"

namespace stoker::loops {

// The channels of one pixel, side by side in a vector. The fourth lane is spare.
#if defined(__GNUC__) || defined(__clang__)
using Levels = int32_t __attribute__((vector_size(16)));
using Values = double __attribute__((vector_size(32)));

inline Levels levels_at(const uint8_t* pixel) {
    int32_t word;
    std::memcpy(&word, pixel, 4);
    return (Levels{word, word, word, word} >> Levels{0, 8, 16, 24}) & 255;
}

// Vectors go by reference, since how they are returned depends on the instruction set.
inline void widen(Levels v, Values& out) {
    out = Values{double(v[0]), double(v[1]), double(v[2]), double(v[3])};
}

inline void narrow(const Values& v, Levels& out) {
    out = __builtin_convertvector(v, Levels);
    out = out < 0 ? 0 : out;
    out = out > 255 ? 255 : out;
}
#else
using Levels = std::array<int32_t, 3>;
struct Values {
    double a, b, c;
    Values operator+(const Values& v) const { return {a + v.a, b + v.b, c + v.c}; }
    Values operator-(const Values& v) const { return {a - v.a, b - v.b, c - v.c}; }
    Values operator*(double factor) const { return {a * factor, b * factor, c * factor}; }
    friend Values operator*(double factor, const Values& v) { return v * factor; }
};

inline Levels levels_at(const uint8_t* pixel) { return {pixel[0], pixel[1], pixel[2]}; }
inline void widen(Levels v, Values& out) { out = {double(v[0]), double(v[1]), double(v[2])}; }
inline void narrow(const Values& v, Levels& out) {
    out = {std::clamp(int(v.a), 0, 255), std::clamp(int(v.b), 0, 255), std::clamp(int(v.c), 0, 255)};
}
#endif

struct Linear {
    static constexpr int kTaps = 2;
    static void mix(const Values (&v)[kTaps], double share, Values& out) {
        out = v[0] + (v[1] - v[0]) * share;
    }
};

struct Cubic {
    static constexpr int kTaps = 4;
    static void mix(const Values (&v)[kTaps], double share, Values& out) {
        const Values linear = v[2] - v[0], square = 2 * (v[0] - v[1]) + v[2] - v[3];
        const Values cube = v[1] - v[0] - v[2] + v[3];
        out = v[1] + share * (linear + share * (square + share * cube));
    }
};

// Pixels that come from outside `in` are left as they are.
template <class Filter>
void warp(const Image& source, const Matrix& matrix, const Image& target) {
    constexpr int kTaps = Filter::kTaps, kBefore = kTaps / 2 - 1;
    const Image in = source, out = target;  // Copies, which the stores below cannot alias.
    const Matrix m = matrix;
    for (int y = 0; y < out.height; ++y)
        for (int x = 0; x < out.width; ++x) {
            const double u = m[0] * (x + 0.5) + m[1] * (y + 0.5) + m[2];
            const double v = m[3] * (x + 0.5) + m[4] * (y + 0.5) + m[5];
            if (!(0 <= u && u < in.width && 0 <= v && v < in.height)) continue;
            const int column = u < 0.5 ? -1 : int(u - 0.5), row = v < 0.5 ? -1 : int(v - 0.5);
            int offsets[kTaps];
#pragma GCC unroll 4
            for (int t = 0; t < kTaps; ++t)
                offsets[t] = std::clamp(column - kBefore + t, 0, in.width - 1) * in.channels;

            Values lines[kTaps], pixels[kTaps], mixed;
#pragma GCC unroll 4
            for (int r = 0; r < kTaps; ++r) {
                const uint8_t* line = in.row(std::clamp(row - kBefore + r, 0, in.height - 1));
#pragma GCC unroll 4
                for (int t = 0; t < kTaps; ++t) widen(levels_at(line + offsets[t]), pixels[t]);
                Filter::mix(pixels, u - 0.5 - column, lines[r]);
            }
            Filter::mix(lines, v - 0.5 - row, mixed);
            Levels levels;
            narrow(mixed, levels);
            uint8_t* to = out.row(y) + x * in.channels;
            to[0] = uint8_t(levels[0]);
            if (in.channels == 3) to[1] = uint8_t(levels[1]), to[2] = uint8_t(levels[2]);
        }
}

}  // namespace stoker::loops
