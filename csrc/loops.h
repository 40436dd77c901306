// Loops that compilers vectorise by themselves. Each set of kernels compiles its own copy.
#pragma once

#include "decode_loops.h"
#include "tensor_loops.h"
#include "warp_loops.h"

namespace stoker::loops {

inline void from_planes(In in, ptrdiff_t plane, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i)
        for (int c = 0; c < 3; ++c) out[3 * i + c] = (in + c * plane)[i];
}

inline void to_planes(In in, Out out, ptrdiff_t plane, size_t count) {
    Out red = out, green = out + plane, blue = out + 2 * plane;
    for (size_t i = 0; i < count; ++i) red[i] = in[3 * i], green[i] = in[3 * i + 1], blue[i] = in[3 * i + 2];
}

inline void drop_fourth(In in, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i)
        for (int c = 0; c < 3; ++c) out[3 * i + c] = in[4 * i + c];
}

// The BT.601 weights in 16 bits.
inline void luma(In in, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i)
        out[i] = uint8_t((19595 * in[3 * i] + 38470 * in[3 * i + 1] + 7471 * in[3 * i + 2] + 32768) >> 16);
}

inline void triple(In in, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i) out[3 * i] = out[3 * i + 1] = out[3 * i + 2] = in[i];
}

inline void blend(In base, In in, float factor, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i)
        out[i] = uint8_t(std::clamp(int(float(base[i]) + factor * float(in[i] - base[i])), 0, 255));
}

// The rounded mean of a 3x3 neighbourhood whose centre counts five times.
inline void smooth(In in, ptrdiff_t stride, ptrdiff_t step, Out out, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        uint16_t sum = uint16_t(4 * in[i] + 6);
        for (int y = -1; y <= 1; ++y)
            for (int x = -1; x <= 1; ++x) sum += (in + y * stride + x * step)[i];
        out[i] = uint8_t(sum / 13);
    }
}

inline uint8_t box_mean(BoxWeights box, uint32_t inner, uint32_t outer) {
    return uint8_t((inner * box.inner + outer * box.outer + (1u << (BoxWeights::kBits - 1))) >>
                   BoxWeights::kBits);
}

// `taps` are the rows to be summed, of which the first and the last count in part.
inline void box_blur(const uint8_t* const* taps, BoxWeights box, Out out, size_t count) {
    In first = taps[0], last = taps[box.taps() - 1], a = taps[1];
    if (box.radius == 0) {
        for (size_t i = 0; i < count; ++i) out[i] = box_mean(box, a[i], first[i] + last[i]);
    } else if (box.radius == 1) {
        In b = taps[2], c = taps[3];
        for (size_t i = 0; i < count; ++i) out[i] = box_mean(box, a[i] + b[i] + c[i], first[i] + last[i]);
    } else {
        constexpr size_t kRun = 512;
        for (size_t start = 0; start < count; start += kRun) {
            const size_t run = std::min(kRun, count - start);
            uint16_t sums[kRun] = {};
            for (int t = 1; t < box.taps() - 1; ++t)
                for (size_t i = 0; i < run; ++i) sums[i] += taps[t][start + i];
            for (size_t i = 0; i < run; ++i)
                out[start + i] = box_mean(box, sums[i], first[start + i] + last[start + i]);
        }
    }
}

// A round trip through 8-bit HSV. Where Pillow's result hangs on a rounding, the precision here is Pillow's.
inline void turn_hue(Out red, Out green, Out blue, int shift, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        const int r = red[i], g = green[i], b = blue[i];
        const int value = std::max(r, std::max(g, b)), range = value - std::min(r, std::min(g, b));
        const int behind = r == value ? b : g == value ? r : g, ahead = r == value ? g : g == value ? b : r;
        const int corner = r == value ? 0 : g == value ? 2 : 4;
        const float divisor = float(std::max(range, 1));
        const float sixths = float(double(corner) + double(float(value - behind) / divisor) -
                                   double(float(value - ahead) / divisor));
        const double turns = double(sixths) / 6 + 1;
        const int hue = (int(double(float(turns - int(turns))) * 255) + shift) & 255;
        const int saturation = int(float(255 * range) / float(std::max(value, 1)));

        const int sector = 6 * hue / 255, within = 6 * hue - 255 * sector;
        const int depth = value * saturation;
        const int low = value - (depth + 127) / 255;
        const int middle = value - (depth * (sector & 1 ? within : 255 - within) + 32512) / 65025;
        const int bit = 1 << sector;
        red[i] = uint8_t(bit & 0b1100001 ? value : bit & 0b0010010 ? middle : low);
        green[i] = uint8_t(bit & 0b0000110 ? value : bit & 0b1001001 ? middle : low);
        blue[i] = uint8_t(bit & 0b0011000 ? value : bit & 0b0100100 ? middle : low);
    }
}

// Runs a loop over three planes on interleaved pixels.
template <auto loop, class Argument>
void in_planes(In in, Argument argument, Out out, size_t count) {
    constexpr size_t kRun = 256;
    uint8_t planes[3 * kRun];
    for (size_t i = 0; i < count; i += kRun) {
        const size_t run = std::min(kRun, count - i);
        to_planes(in + 3 * i, planes, kRun, run);
        loop(planes, planes + kRun, planes + 2 * kRun, argument, run);
        from_planes(planes, kRun, out + 3 * i, run);
    }
}

// `Compiled<loop>::run` is a loop as one instruction set runs it.
template <template <auto> class Compiled>
void install(Kernels& set) {
    set.from_planes = Compiled<from_planes>::run;
    set.to_planes = Compiled<to_planes>::run;
    set.drop_fourth = Compiled<drop_fourth>::run;
    set.luma = Compiled<luma>::run;
    set.triple = Compiled<triple>::run;
    set.turn_hue = Compiled<in_planes<turn_hue, int>>::run;
    set.blend = Compiled<blend>::run;
    set.smooth = Compiled<smooth>::run;
    set.box_blur = Compiled<box_blur>::run;
    set.warp_bilinear = Compiled<warp<Linear>>::run;
    set.warp_bicubic = Compiled<warp<Cubic>>::run;
    set.tensor_luma = Compiled<tensor_luma>::run;
    set.tensor_blend = Compiled<tensor_blend>::run;
    set.tensor_blend_level = Compiled<tensor_blend_level>::run;
    set.turn_hue_by_hsv = Compiled<in_planes<turn_hue_by_hsv, float>>::run;
    set.turn_hue_by_wheel = Compiled<in_planes<turn_hue_by_wheel, float>>::run;
    set.normalize = Compiled<normalize>::run;
    set.copy_stuffed = copy_stuffed;
    set.inverse_dct[0] = Compiled<inverse_dct<8>>::run;
    set.inverse_dct[1] = Compiled<inverse_dct<4>>::run;
    set.inverse_dct[2] = Compiled<inverse_dct<2>>::run;
    set.inverse_dct[3] = Compiled<inverse_dct<1>>::run;
    set.widen_chroma = Compiled<widen_chroma>::run;
    set.from_ycbcr = Compiled<from_ycbcr>::run;
    set.unfilter = unfilter;
}

}  // namespace stoker::loops
