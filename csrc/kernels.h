// The inner loops, once for each instruction set. Every set gives the same bytes.
#pragma once

#include <string_view>
#include <vector>

#include "image.h"

namespace stoker {

// Resampling along one axis: output i is a weighted sum of the `span` inputs from first[i] on.
struct Taps {
    static constexpr int kBits = 22;
    static constexpr int32_t kHalf = 1 << (kBits - 1);

    int span = 0;
    std::vector<int> first;
    std::vector<int32_t> weights;

    int size() const { return int(first.size()); }
    // Rows of weights are padded with a zero to an even length.
    int pairs() const { return (span + 1) / 2; }
    const int32_t* weights_of(int i) const { return &weights[size_t(i) * 2 * pairs()]; }
};

// (byte / 255 - mean) / deviation, rounded as divisions would but without one: the unit is a sum of two
// floats, and the product with `gain`, the deviation's reciprocal, is corrected by its own remainder.
struct Scaling {
    float unit, unit_rest, mean, deviation, gain;
};

// A box blur: 2 * radius + 1 pixels count fully, and one more on each side in part.
struct BoxWeights {
    static constexpr int kBits = 24;

    int radius;
    uint32_t inner, outer;

    int taps() const { return 2 * radius + 3; }
};

// Output (x, y) comes from input (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]).
using Matrix = std::array<double, 6>;

// Whole vectors, and whole pixels of three channels.
inline constexpr size_t kNormalizePeriod = 48;

using In = const uint8_t* __restrict;
using Out = uint8_t* __restrict;

struct Kernels {
    std::string_view name;

    void (*resample_across)(const Image& in, const Taps& taps, const Image& out);
    void (*resample_down)(const Image& in, const Taps& taps, const Image& out);
    void (*mirror)(const Image& in, const Image& out);
    // Null where fused multiply-add may be missing: a table is faster than emulating it.
    void (*scale_to_planes)(const Image& in, const Scaling* scalings, float* out);
    void (*scale_interleaved)(const Image& in, const Scaling* scalings, float* out);

    // Rows of `count` RGB pixels. These come from loops.h.
    void (*from_planes)(const uint8_t* in, ptrdiff_t plane, uint8_t* out, size_t count);
    void (*to_planes)(const uint8_t* in, uint8_t* out, ptrdiff_t plane, size_t count);
    void (*drop_fourth)(const uint8_t* in, uint8_t* out, size_t count);
    void (*luma)(const uint8_t* in, uint8_t* out, size_t count);
    void (*triple)(const uint8_t* in, uint8_t* out, size_t count);
    void (*turn_hue)(const uint8_t* in, int shift, uint8_t* out, size_t count);
    // Rows of `count` bytes.
    void (*blend)(const uint8_t* base, const uint8_t* in, float factor, uint8_t* out, size_t count);
    void (*smooth)(const uint8_t* in, ptrdiff_t stride, ptrdiff_t step, uint8_t* out, size_t count);
    void (*box_blur)(const uint8_t* const* taps, BoxWeights box, uint8_t* out, size_t count);

    // From warp_loops.h.
    void (*warp_bilinear)(const Image& in, const Matrix& m, const Image& out);
    void (*warp_bicubic)(const Image& in, const Matrix& m, const Image& out);

    // From tensor_loops.h. `rest` is one less `factor`.
    void (*tensor_luma)(const uint8_t* in, uint8_t* out, size_t count);
    void (*tensor_blend)(const uint8_t* base, const uint8_t* in, float factor, float rest, uint8_t* out,
                         size_t count);
    void (*tensor_blend_level)(float base, const uint8_t* in, float factor, float rest, uint8_t* out,
                               size_t count);
    void (*turn_hue_by_hsv)(const uint8_t* in, float turns, uint8_t* out, size_t count);
    void (*turn_hue_by_wheel)(const uint8_t* in, float sixths, uint8_t* out, size_t count);
    void (*normalize)(const float* in, const float* mean, const float* deviation, float* out, size_t count);
};

const Kernels& portable_kernels();
// Null on a processor that cannot run them.
const Kernels* avx2_kernels();
const Kernels* neon_kernels();

// The sets that this processor runs, fastest first.
std::vector<const Kernels*> available_kernels();
const Kernels& kernels();
void use_kernels(std::string_view name);

}  // namespace stoker
