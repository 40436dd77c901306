// Every aarch64 processor has NEON, so the loops of loops.h are vectorised in the portable set already.
#include "decode_loops.h"

#ifdef __aarch64__
#include <arm_neon.h>

namespace stoker {
namespace {

int16x8_t widen(uint8x8_t bytes) { return vreinterpretq_s16_u16(vmovl_u8(bytes)); }

uint8x8_t to_bytes(int32x4_t left, int32x4_t right) {
    return vqmovun_s16(vcombine_s16(vmovn_s32(vshrq_n_s32(left, Taps::kBits)),  //
                                    vmovn_s32(vshrq_n_s32(right, Taps::kBits))));
}

// Four rows at a time share the weights, and keep four chains of additions in flight.
void resample_across(const Image& in, const Taps& taps, const Image& out) {
    const int channels = in.channels, pairs = taps.pairs();
    const uint8_t n = uint8_t(channels), _ = 255;
    const uint8x16_t first = {0, _, _, _, 1, _, _, _, 2, _, _, _, _, _, _, _};
    const uint8x16_t second = vqaddq_u8(first, vdupq_n_u8(n));
    for (int y = 0; y < out.height; y += 4) {
        const uint8_t* from[4];
        uint8_t* to[4];
        for (int r = 0; r < 4; ++r) {
            const int row = std::min(y + r, out.height - 1);
            from[r] = in.row(row), to[r] = out.row(row);
        }
        for (int x = 0; x < out.width; ++x) {
            const int32_t* weights = taps.weights_of(x);
            int32x4_t sums[4];
            for (int32x4_t& sum : sums) sum = vdupq_n_s32(Taps::kHalf);
            for (int p = 0; p < pairs; ++p) {
                const int32x2_t pair = vld1_s32(weights + 2 * p);
                for (int r = 0; r < 4; ++r) {
                    const uint8x16_t bytes = vld1q_u8(from[r] + (taps.first[x] + 2 * p) * channels);
                    sums[r] =
                        vmlaq_lane_s32(sums[r], vreinterpretq_s32_u8(vqtbl1q_u8(bytes, first)), pair, 0);
                    sums[r] =
                        vmlaq_lane_s32(sums[r], vreinterpretq_s32_u8(vqtbl1q_u8(bytes, second)), pair, 1);
                }
            }
            uint8_t pixels[4][4];
            vst1q_u8(pixels[0], vcombine_u8(to_bytes(sums[0], sums[1]), to_bytes(sums[2], sums[3])));
            // A wide store at the end of a row would spoil the start of the next, which is written already.
            const bool spills = (out.width - x) * channels < 4;
            for (int r = 0; r < 4; ++r)
                spills ? std::memcpy(to[r] + x * channels, pixels[r], channels)
                       : std::memcpy(to[r] + x * channels, pixels[r], 4);
        }
    }
}

void resample_down(const Image& in, const Taps& taps, const Image& out) {
    const size_t count = out.row_bytes();
    for (int y = 0; y < out.height; ++y) {
        const int32_t* weights = taps.weights_of(y);
        const uint8_t* from = in.row(taps.first[y]);
        uint8_t* to = out.row(y);
        for (size_t i = 0; i < count; i += 16) {
            int32x4_t sums[4];
            for (int32x4_t& sum : sums) sum = vdupq_n_s32(Taps::kHalf);
            for (int t = 0; t < taps.span; ++t) {
                const uint8x16_t bytes = vld1q_u8(from + t * in.stride + i);
                const int16x8_t left = widen(vget_low_u8(bytes)), right = widen(vget_high_u8(bytes));
                sums[0] = vmlaq_n_s32(sums[0], vmovl_s16(vget_low_s16(left)), weights[t]);
                sums[1] = vmlaq_n_s32(sums[1], vmovl_high_s16(left), weights[t]);
                sums[2] = vmlaq_n_s32(sums[2], vmovl_s16(vget_low_s16(right)), weights[t]);
                sums[3] = vmlaq_n_s32(sums[3], vmovl_high_s16(right), weights[t]);
            }
            vst1q_u8(to + i, vcombine_u8(to_bytes(sums[0], sums[1]), to_bytes(sums[2], sums[3])));
        }
    }
}

// Calls `visit(x)` for runs of 8 pixels that cover a row of 8 or more. The last may overlap the one before.
template <class Visit>
void by_eights(int width, Visit visit) {
    for (int x = 0; x < width - 8; x += 8) visit(x);
    visit(width - 8);
}

void mirror(const Image& in, const Image& out) {
    if (in.width < 8) return portable_kernels().mirror(in, out);
    for (int y = 0; y < in.height; ++y)
        by_eights(in.width, [&](int x) {
            const int opposite = in.width - 8 - x;
            if (in.channels == 1) return vst1_u8(out.row(y) + x, vrev64_u8(vld1_u8(in.row(y) + opposite)));
            uint8x8x3_t pixels = vld3_u8(in.row(y) + 3 * opposite);
            for (uint8x8_t& channel : pixels.val) channel = vrev64_u8(channel);
            vst3_u8(out.row(y) + 3 * x, pixels);
        });
}

float32x4x2_t scale(uint8x8_t bytes, Scaling s) {
    const auto half = [s](int32x4_t numbers) {
        const float32x4_t x = vcvtq_f32_s32(numbers);
        const float32x4_t unit = vfmaq_n_f32(vmulq_n_f32(x, s.unit_rest), x, s.unit);
        const float32x4_t centred = vsubq_f32(unit, vdupq_n_f32(s.mean));
        const float32x4_t guess = vmulq_n_f32(centred, s.gain);
        return vfmaq_n_f32(guess, vfmsq_n_f32(centred, guess, s.deviation), s.gain);
    };
    const int16x8_t words = widen(bytes);
    return {{half(vmovl_s16(vget_low_s16(words))), half(vmovl_high_s16(words))}};
}

void scale_to_planes(const Image& in, const Scaling* scalings, float* out) {
    const Scaling s[] = {scalings[0], scalings[1], scalings[2]};
    const size_t plane = size_t(in.height) * in.width;
    for (int y = 0; y < in.height; ++y, out += in.width)
        by_eights(in.width, [&](int x) {
            const uint8x8x3_t pixels = vld3_u8(in.row(y) + 3 * x);
            for (int c = 0; c < 3; ++c) vst1q_f32_x2(out + c * plane + x, scale(pixels.val[c], s[c]));
        });
}

void scale_interleaved(const Image& in, const Scaling* scalings, float* out) {
    for (int y = 0; y < in.height; ++y, out += in.row_bytes())
        by_eights(in.width, [&](int x) {
            if (in.channels == 1) return vst1q_f32_x2(out + x, scale(vld1_u8(in.row(y) + x), scalings[0]));
            const uint8x8x3_t pixels = vld3_u8(in.row(y) + 3 * x);
            float32x4x3_t left, right;
            for (int c = 0; c < 3; ++c) {
                const float32x4x2_t values = scale(pixels.val[c], scalings[c]);
                left.val[c] = values.val[0], right.val[c] = values.val[1];
            }
            vst3q_f32(out + 3 * x, left);
            vst3q_f32(out + 3 * x + 12, right);
        });
}

template <int kShift>
void inverse_dct_pass(int16x8_t (&v)[8], int offset) {
    constexpr auto& w = loops::Cosines<8>::kWeights;
    int16x4_t halves[2][8];
    for (int half = 0; half < 2; ++half)
        for (int i = 0; i < 4; ++i) {
            int32x4_t sums[2] = {vdupq_n_s32((2 * offset + 1) << (kShift - 1)), vdupq_n_s32(0)};
            for (int f = 0; f < 8; ++f)
                sums[f % 2] = vmlal_n_s16(sums[f % 2], half ? vget_high_s16(v[f]) : vget_low_s16(v[f]),
                                          int16_t(w[i][f]));
            halves[half][i] = vqmovn_s32(vshrq_n_s32(vaddq_s32(sums[0], sums[1]), kShift));
            halves[half][7 - i] = vqmovn_s32(vshrq_n_s32(vsubq_s32(sums[0], sums[1]), kShift));
        }
    for (int i = 0; i < 8; ++i) v[i] = vcombine_s16(halves[0][i], halves[1][i]);
}

// Three rounds of interleaving transpose eight rows of eight.
void transpose(int16x8_t (&v)[8]) {
    for (int round = 0; round < 3; ++round) {
        int16x8_t mixed[8];
        for (int i = 0; i < 4; ++i)
            mixed[2 * i] = vzip1q_s16(v[i], v[i + 4]), mixed[2 * i + 1] = vzip2q_s16(v[i], v[i + 4]);
        std::copy_n(mixed, 8, v);
    }
}

STOKER_FLATTEN bool inverse_dct(Block* blocks, size_t count, const uint16_t* steps, uint8_t* out,
                                ptrdiff_t stride) {
    int16x8_t largest = vdupq_n_s16(0);
    for (size_t b = 0; b < count; ++b, out += 8) {
        int16x8_t v[8];
        for (int i = 0; i < 8; ++i)
            v[i] = vreinterpretq_s16_u16(vmulq_u16(vreinterpretq_u16_s16(vld1q_s16(blocks[b].values + 8 * i)),
                                                   vld1q_u16(steps + 8 * i)));
        blocks[b] = {};
        inverse_dct_pass<loops::kFirstShift<8>>(v, 0);
        for (const int16x8_t row : v) largest = vmaxq_s16(largest, vqabsq_s16(row));
        transpose(v);
        inverse_dct_pass<loops::kSecondShift<8>>(v, 128);
        transpose(v);
        for (int y = 0; y < 8; ++y) vst1_u8(out + y * stride, vqmovun_s16(v[y]));
    }
    return vmaxvq_s16(largest) < loops::kMaxBetweenPasses;
}

}  // namespace

const Kernels* neon_kernels() {
    static const Kernels set = [] {
        Kernels set = portable_kernels();
        set.name = "neon";
        set.resample_across = resample_across;
        set.resample_down = resample_down;
        set.mirror = mirror;
        set.scale_to_planes = scale_to_planes;
        set.scale_interleaved = scale_interleaved;
        set.inverse_dct[0] = inverse_dct;
        return set;
    }();
    return &set;
}

}  // namespace stoker

#else
const stoker::Kernels* stoker::neon_kernels() { return nullptr; }
#endif
