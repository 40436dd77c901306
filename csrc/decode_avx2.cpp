// The loops of decode_loops.h that compilers do not vectorise well.
#include "avx2.h"
#include "decode_loops.h"

#ifdef STOKER_X86
namespace stoker::avx2 {
namespace {

STOKER_AVX2 size_t copy_stuffed(const uint8_t*& start, const uint8_t* end, uint8_t* out) {
    const uint8_t* from = start;
    uint8_t* to = out;
    while (end - from > 32) {
        const __m256i bytes = load32(from);
        store32(to, bytes);
        const uint32_t escapes = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)));
        if (!escapes) {
            from += 32, to += 32;
            continue;
        }
        const int plain = std::countr_zero(escapes);
        if (from[plain + 1] != 0) break;
        from += plain + 2, to += plain + 1;
    }
    return to - out + loops::copy_stuffed(start = from, end, to);
}

// a * first + b * second, for pairs (a, b) of 16-bit numbers.
STOKER_AVX2 STOKER_INLINE __m256i weigh(__m256i pairs, int first, int second) {
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32((first & 0xffff) | second << 16));
}

// Each half of a vector belongs to another block.
template <int kShift>
STOKER_AVX2 STOKER_INLINE void inverse_dct_pass(__m256i (&v)[8], int offset) {
    constexpr auto& w = loops::Cosines<8>::kWeights;
    const __m256i rounding = _mm256_set1_epi32((2 * offset + 1) << (kShift - 1));
    __m256i sums[2][8];
    for (int half = 0; half < 2; ++half) {
        __m256i pairs[4];
        for (int f = 0; f < 4; ++f)
            pairs[f] = half ? _mm256_unpackhi_epi16(v[f], v[f + 4]) : _mm256_unpacklo_epi16(v[f], v[f + 4]);
        for (int i = 0; i < 2; ++i) {
            const __m256i outer = _mm256_add_epi32(weigh(pairs[0], w[i][0], w[i][4]), rounding);
            const __m256i inner = weigh(pairs[2], w[i][2], w[i][6]);
            for (const int row : {i, 3 - i}) {
                const __m256i even =
                    row == i ? _mm256_add_epi32(outer, inner) : _mm256_sub_epi32(outer, inner);
                const __m256i odd = _mm256_add_epi32(weigh(pairs[1], w[row][1], w[row][5]),
                                                     weigh(pairs[3], w[row][3], w[row][7]));
                sums[half][row] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), kShift);
                sums[half][7 - row] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), kShift);
            }
        }
    }
    for (int i = 0; i < 8; ++i) v[i] = _mm256_packs_epi32(sums[0][i], sums[1][i]);
}

// Three rounds of interleaving transpose eight rows of eight.
STOKER_AVX2 STOKER_INLINE void transpose(__m256i (&v)[8]) {
    for (int round = 0; round < 3; ++round) {
        __m256i mixed[8];
        for (int i = 0; i < 4; ++i) {
            mixed[2 * i] = _mm256_unpacklo_epi16(v[i], v[i + 4]);
            mixed[2 * i + 1] = _mm256_unpackhi_epi16(v[i], v[i + 4]);
        }
        for (int i = 0; i < 8; ++i) v[i] = mixed[i];
    }
}

// The same for bytes, from columns to two rows a vector.
STOKER_AVX2 STOKER_INLINE void store_columns(const __m256i (&v)[8], uint8_t* out, ptrdiff_t stride) {
    __m256i bytes[4];
    for (int i = 0; i < 4; ++i) bytes[i] = _mm256_packus_epi16(v[2 * i], v[2 * i + 1]);
    for (int round = 0; round < 3; ++round) {
        __m256i mixed[4];
        for (int i = 0; i < 2; ++i) {
            mixed[2 * i] = _mm256_unpacklo_epi8(bytes[i], bytes[i + 2]);
            mixed[2 * i + 1] = _mm256_unpackhi_epi8(bytes[i], bytes[i + 2]);
        }
        for (int i = 0; i < 4; ++i) bytes[i] = mixed[i];
    }
    for (int i = 0; i < 4; ++i) {
        const __m256i rows = _mm256_permute4x64_epi64(bytes[i], 0b11'01'10'00);
        store16(out + 2 * i * stride, _mm256_castsi256_si128(rows));
        store16(out + (2 * i + 1) * stride, _mm256_extracti128_si256(rows, 1));
    }
}

// Of two blocks, which it leaves cleared.
STOKER_AVX2 STOKER_INLINE void take_frequencies(Block* blocks, const uint16_t* steps, __m256i (&v)[8]) {
    for (int i = 0; i < 8; ++i)
        v[i] = _mm256_mullo_epi16(load_halves(blocks[0].values + 8 * i, blocks[1].values + 8 * i),
                                  _mm256_broadcastsi128_si256(load16(steps + 8 * i)));
    for (int i = 0; i < 8; ++i) store32(blocks[i / 4].values + i % 4 * 16, _mm256_setzero_si256());
}

STOKER_AVX2 bool inverse_dct(Block* blocks, size_t count, const uint16_t* steps, uint8_t* out,
                             ptrdiff_t stride) {
    __m256i bits = _mm256_setzero_si256();
    for (size_t b = 0; b < count; b += 2) {
        __m256i v[8];
        take_frequencies(blocks + b, steps, v);
        inverse_dct_pass<loops::kFirstShift<8>>(v, 0);
        for (const __m256i& row : v) bits = _mm256_or_si256(bits, _mm256_abs_epi16(row));
        transpose(v);
        inverse_dct_pass<loops::kSecondShift<8>>(v, 128);
        store_columns(v, out + 8 * b, stride);
    }
    return _mm256_testz_si256(bits, _mm256_set1_epi16(-loops::kMaxBetweenPasses));
}

// To `kSize` samples, in the first vectors. Frequency 4 has no weight, and that of 0 is too large for 16
// bits.
template <int kSize, int kShift>
STOKER_AVX2 STOKER_INLINE void reduced_dct_pass(__m256i (&v)[8], int offset) {
    constexpr auto& w = loops::Cosines<kSize>::kWeights;
    const __m256i rounding = _mm256_set1_epi32((2 * offset + 1) << (kShift - 1));
    __m256i sums[2][kSize];
    v[4] = v[0];
    for (int half = 0; half < 2; ++half) {
        __m256i pairs[4];
        for (int f = 0; f < 4; ++f)
            pairs[f] = half ? _mm256_unpackhi_epi16(v[f], v[f + 4]) : _mm256_unpacklo_epi16(v[f], v[f + 4]);
        const __m256i mean = _mm256_add_epi32(weigh(pairs[0], w[0][0] / 2, w[0][0] / 2), rounding);
        for (int i = 0; i < kSize / 2; ++i) {
            const __m256i even = _mm256_add_epi32(mean, weigh(pairs[2], w[i][2], w[i][6]));
            const __m256i odd =
                _mm256_add_epi32(weigh(pairs[1], w[i][1], w[i][5]), weigh(pairs[3], w[i][3], w[i][7]));
            sums[half][i] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), kShift);
            sums[half][kSize - 1 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), kShift);
        }
    }
    for (int i = 0; i < 8; ++i)
        v[i] = i < kSize ? _mm256_packs_epi32(sums[0][i], sums[1][i]) : _mm256_setzero_si256();
}

template <int kSize>
STOKER_AVX2 bool reduced_dct(Block* blocks, size_t count, const uint16_t* steps, uint8_t* out,
                             ptrdiff_t stride) {
    __m256i frequency_bits = _mm256_setzero_si256(), bits = _mm256_setzero_si256();
    for (size_t b = 0; b < count; b += 2) {
        __m256i v[8];
        take_frequencies(blocks + b, steps, v);
        for (const __m256i& row : v) frequency_bits = _mm256_or_si256(frequency_bits, _mm256_abs_epi16(row));
        reduced_dct_pass<kSize, loops::kFirstShift<kSize>>(v, 0);
        for (int i = 0; i < kSize; ++i) bits = _mm256_or_si256(bits, _mm256_abs_epi16(v[i]));
        transpose(v);
        reduced_dct_pass<kSize, loops::kSecondShift<kSize>>(v, 128);
        uint8_t samples[8][16];
        store_columns(v, samples[0], 16);
        for (int y = 0; y < kSize; ++y)
            for (int i = 0; i < 2; ++i)
                std::memcpy(out + y * stride + (b + i) * kSize, samples[y] + 8 * i, kSize);
    }
    return _mm256_testz_si256(frequency_bits, _mm256_set1_epi16(-loops::kMaxBetweenPasses / 2)) &&
           _mm256_testz_si256(bits, _mm256_set1_epi16(-loops::kMaxBetweenPasses));
}

// The part of a factor above one, in 15 fractional bits, chosen so that every chroma level rounds alike.
consteval short fraction(int factor) {
    for (int guess = (factor - 65536) / 2;; ++guess) {
        bool alike = true;
        for (int c = -128; c < 128; ++c)
            alike &= c + ((c * guess + 16384) >> 15) == (c * factor + 32768) >> 16;
        if (alike) return short(guess);
    }
}

// For each 16 bytes of output and each channel: which of 16 pixels each byte comes from.
constexpr auto kInterleaving = [] {
    std::array<std::array<int8_t, 16>, 9> orders{};
    for (int byte = 0; byte < 48; ++byte)
        for (int c = 0; c < 3; ++c)
            orders[byte / 16 * 3 + c][byte % 16] = int8_t(byte % 3 == c ? byte / 3 : -1);
    return orders;
}();

STOKER_AVX2 void from_ycbcr(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, uint8_t* out,
                            size_t count) {
    const __m256i zero = _mm256_setzero_si256(), centre = _mm256_set1_epi16(128);
    const __m256i half_unit = _mm256_set1_epi32(32768);
    for (size_t i = 0; i < count; i += 32, out += 96) {
        const __m256i planes[] = {load32(luma + i), load32(cb + i), load32(cr + i)};
        __m256i words[3][2];
        for (int half = 0; half < 2; ++half) {
            __m256i wide[3];
            for (int c = 0; c < 3; ++c)
                wide[c] =
                    half ? _mm256_unpackhi_epi8(planes[c], zero) : _mm256_unpacklo_epi8(planes[c], zero);
            const __m256i y = wide[0], blue = _mm256_sub_epi16(wide[1], centre),
                          red = _mm256_sub_epi16(wide[2], centre);
            __m256i green[] = {_mm256_unpacklo_epi16(blue, red), _mm256_unpackhi_epi16(blue, red)};
            for (__m256i& pairs : green) {
                const __m256i sum = weigh(pairs, loops::kGreenByCb, loops::kGreenByCr + 65536);
                pairs = _mm256_srai_epi32(_mm256_add_epi32(sum, half_unit), 16);
            }
            words[0][half] =
                _mm256_add_epi16(_mm256_add_epi16(y, red),
                                 _mm256_mulhrs_epi16(red, _mm256_set1_epi16(fraction(loops::kRedByCr))));
            words[1][half] =
                _mm256_add_epi16(_mm256_sub_epi16(y, red), _mm256_packs_epi32(green[0], green[1]));
            words[2][half] =
                _mm256_add_epi16(_mm256_add_epi16(y, blue),
                                 _mm256_mulhrs_epi16(blue, _mm256_set1_epi16(fraction(loops::kBlueByCb))));
        }
        for (int part = 0; part < 3; ++part) {
            __m256i bytes = zero;
            for (int c = 0; c < 3; ++c) {
                const __m256i order = _mm256_broadcastsi128_si256(load16(&kInterleaving[3 * part + c]));
                bytes = _mm256_or_si256(
                    bytes, _mm256_shuffle_epi8(_mm256_packus_epi16(words[c][0], words[c][1]), order));
            }
            store16(out + 16 * part, _mm256_castsi256_si128(bytes));
            store16(out + 48 + 16 * part, _mm256_extracti128_si256(bytes, 1));
        }
    }
}

// One pixel a step, since each depends on the last. What matters is the length of that chain.
STOKER_AVX2 STOKER_FLATTEN void unfilter(PngFilter filter, int step, const uint8_t* in, const uint8_t* above,
                                         uint8_t* out, size_t count) {
    if (filter != PngFilter::Paeth) return loops::unfilter(filter, step, in, above, out, count);
    __m128i left = _mm_setzero_si128(), corner = left;
    for (size_t i = 0; i < count; i += step) {
        const __m128i up = _mm_cvtepu8_epi16(load16(above + i)), change = _mm_cvtepu8_epi16(load16(in + i));
        const __m128i thrice = _mm_add_epi16(corner, _mm_add_epi16(corner, corner));
        const __m128i pivot = _mm_sub_epi16(_mm_sub_epi16(thrice, up), left);
        const __m128i low = _mm_min_epi16(left, up), high = _mm_max_epi16(left, up);
        const __m128i unless_high = _mm_blendv_epi8(low, corner, _mm_cmpgt_epi16(high, pivot));
        left = _mm_add_epi8(_mm_blendv_epi8(high, unless_high, _mm_cmpgt_epi16(pivot, low)), change);
        corner = up;
        const int pixel = _mm_cvtsi128_si32(_mm_packus_epi16(left, left));
        std::memcpy(out + i, &pixel, 4);
    }
}

}  // namespace

void install_decoding(Kernels& set) {
    set.copy_stuffed = copy_stuffed;
    set.inverse_dct[0] = inverse_dct;
    set.inverse_dct[1] = reduced_dct<4>;
    set.inverse_dct[2] = reduced_dct<2>;
    set.from_ycbcr = from_ycbcr;
    set.unfilter = unfilter;
}

}  // namespace stoker::avx2
#endif
