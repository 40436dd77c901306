// Colour steps with the float32 roundings that torch makes on a uint8 tensor.
#pragma once

#include <cmath>

#include "kernels.h"

namespace stoker::loops {

inline void tensor_luma(In in, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        const float red = in[3 * i], green = in[3 * i + 1], blue = in[3 * i + 2];
        out[i] = uint8_t(int(std::fma(blue, 0.114f, std::fma(green, 0.587f, red * 0.2989f))));
    }
}

inline uint8_t tensor_mix(float base, uint8_t level, float factor, float rest) {
    return uint8_t(std::clamp(int(std::fma(base, rest, level * factor)), 0, 255));
}

inline void tensor_blend(In base, In in, float factor, float rest, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i) out[i] = tensor_mix(base[i], in[i], factor, rest);
}

inline void tensor_blend_level(float base, In in, float factor, float rest, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i) out[i] = tensor_mix(base, in[i], factor, rest);
}

inline float to_unit(uint8_t level) { return level * float(1.0 / 255); }
inline uint8_t from_unit(float value) { return uint8_t(std::clamp(int(value * 255.999f), 0, 255)); }
inline float larger(float a, float b) { return a > b ? a : b; }
inline float smaller(float a, float b) { return a < b ? a : b; }

// Brings a value from between -period and 2 * period to between 0 and period.
inline float wrapped(float value, float period) {
    return value + (value < 0 ? period : 0) - (value >= period ? period : 0);
}

// torchvision's way: a round trip through HSV.
inline void turn_hue_by_hsv(Out red, Out green, Out blue, float turns, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        const float r = to_unit(red[i]), g = to_unit(green[i]), b = to_unit(blue[i]);
        const float value = larger(r, larger(g, b)), range = value - smaller(r, smaller(g, b));
        const float saturation = range / (range > 0 ? value : 1), divisor = range > 0 ? range : 1;
        const float behind = r == value ? b : g == value ? r : g, ahead = r == value ? g : g == value ? b : r;
        const float corner = r == value ? 0 : g == value ? 2 : 4;
        const float sixths = (value - behind) / divisor + corner - (value - ahead) / divisor;
        const float position = wrapped(wrapped(sixths * float(1.0 / 6) + 1, 1) + turns, 1) * 6;

        const int sector = int(position), bit = 1 << sector;
        const float part = saturation * (position - float(sector));
        const float low = (1 - saturation) * value;
        const float middle = (sector & 1 ? 1 - part : part + (1 - saturation)) * value;
        red[i] = from_unit(bit & 0b1100001 ? value : bit & 0b0010010 ? middle : low);
        green[i] = from_unit(bit & 0b0000110 ? value : bit & 0b1001001 ? middle : low);
        blue[i] = from_unit(bit & 0b0011000 ? value : bit & 0b0100100 ? middle : low);
    }
}

// The way of Stoker's `adjust_hue`: around the wheel each channel is a trapezoid.
inline void turn_hue_by_wheel(Out red, Out green, Out blue, float sixths_turned, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        const float r = to_unit(red[i]), g = to_unit(green[i]), b = to_unit(blue[i]);
        const float value = larger(r, larger(g, b)), range = value - smaller(r, smaller(g, b));
        const float along = r == value ? g - b : g == value ? b - r + 2 * range : r - g + 4 * range;
        const float sixths = along / (range > 0 ? range : 1) + sixths_turned;
        const auto level = [&](float offset) {
            const float shifted = sixths + offset, phase = wrapped(shifted - (shifted >= 12 ? 6 : 0), 6);
            return from_unit(value - range * smaller(larger(smaller(phase, 4 - phase), 0), 1));
        };
        red[i] = level(5), green[i] = level(3), blue[i] = level(1);
    }
}

// `mean` and `deviation` repeat after kNormalizePeriod values. `in` may be `out`.
inline void normalize(const float* in, const float* __restrict mean, const float* __restrict deviation,
                      float* out, size_t count) {
    size_t i = 0;
    for (; i + kNormalizePeriod <= count; i += kNormalizePeriod)
#pragma GCC ivdep
        for (size_t j = 0; j < kNormalizePeriod; ++j) out[i + j] = (in[i + j] - mean[j]) / deviation[j];
    for (size_t j = 0; i + j < count; ++j) out[i + j] = (in[i + j] - mean[j]) / deviation[j];
}

}  // namespace stoker::loops
