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

// The coefficients of one 8x8 block of a JPEG, row by row.
struct alignas(32) Block {
    // Takes what a decoder writes beyond the block, which spares it a branch.
    static constexpr int kSpare = 64;

    int16_t values[80];
};

// `from_ycbcr` may round its count up to a multiple of this.
inline constexpr int kPixelsAtOnce = 32;

enum class PngFilter : uint8_t { None, Sub, Up, Average, Paeth };

using In = const uint8_t* __restrict;
using Out = uint8_t* __restrict;

struct Kernels {
    std::string_view name;
    bool has_avx2;

    void (*resample_across)(const Image& in, const Taps& taps, const Image& out);
    void (*resample_down)(const Image& in, const Taps& taps, const Image& out);
    void (*mirror)(const Image& in, const Image& out);
    // Null where fused multiply-add may be missing: a table is faster than emulating it.
    void (*scale_to_planes)(const Image& in, const Scaling* scalings, float* out);
    void (*scale_interleaved)(const Image& in, const Scaling* scalings, float* out);
    // `scale_to_planes` past the cache, for rows of whole, aligned vectors. May be null.
    void (*stream_to_planes)(const Image& in, const Scaling* scalings, float* out);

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

    // From decode_loops.h.
    // Copies a JPEG's coded data without its stuffed zeros, and returns the bytes written. Leaves `from` at
    // the next marker, or less than two bytes before `end`.
    size_t (*copy_stuffed)(const uint8_t*& from, const uint8_t* end, uint8_t* out);
    // To 8, 4, 2 and 1 pixels a side, of blocks that lie side by side. Zeroes them, and may round their count
    // up to an even one. False at values that no image has.
    bool (*inverse_dct[4])(Block* blocks, size_t count, const uint16_t* steps, uint8_t* out,
                           ptrdiff_t stride);
    void (*widen_chroma)(const uint8_t* row, const uint8_t* other, int left_bias, int right_bias,
                         uint8_t* out, size_t count);
    void (*from_ycbcr)(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, uint8_t* out, size_t count);
    // One row of `count` bytes, with `step` bytes a pixel.
    void (*unfilter)(PngFilter filter, int step, const uint8_t* in, const uint8_t* above, uint8_t* out,
                     size_t count);
};

const Kernels& portable_kernels();
// Null on a processor that cannot run them.
const Kernels* avx512_kernels();
const Kernels* avx2_kernels();
const Kernels* neon_kernels();

// The sets that this processor runs, fastest first.
std::vector<const Kernels*> available_kernels();
const Kernels& kernels();
void use_kernels(std::string_view name);

#ifdef STOKER_X86
template <class Work>
STOKER_AVX2 STOKER_FLATTEN auto with_avx2(Work& work) {
    return work();
}
#endif

// Runs scalar code as compiled for the processors of the chosen set. Those with AVX2 shift and count bits
// faster.
template <class Work>
auto with_best_instructions(Work work) {
#ifdef STOKER_X86
    if (kernels().has_avx2) return with_avx2(work);
#endif
    return work();
}

}  // namespace stoker
