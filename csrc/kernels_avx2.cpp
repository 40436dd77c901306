#include "avx2.h"

#ifdef STOKER_X86
#include "loops.h"

namespace stoker {
namespace {

using namespace avx2;

constexpr int kRowsAhead = 3;

// The multiplier takes pairs of 16-bit numbers, so two neighbouring weights are cut into a pair of high
// parts and a pair of low parts, whose sums are joined at the end. No bit is lost.
constexpr int kLowBits = 11;

struct WeightPair {
    int32_t high, low;

    WeightPair(int32_t a, int32_t b)
        : high(pack(a >> kLowBits, b >> kLowBits)), low(pack(a & kLowMask, b & kLowMask)) {}

private:
    static constexpr int32_t kLowMask = (1 << kLowBits) - 1;
    static int32_t pack(int32_t a, int32_t b) { return (a & 0xffff) | (b << 16); }
};

struct Sums {
    __m256i high, low;

    STOKER_AVX2 Sums() : high(_mm256_setzero_si256()), low(_mm256_set1_epi32(Taps::kHalf)) {}
    STOKER_AVX2 void add(__m256i pairs, __m256i high_weights, __m256i low_weights) {
        high = _mm256_add_epi32(high, _mm256_madd_epi16(pairs, high_weights));
        low = _mm256_add_epi32(low, _mm256_madd_epi16(pairs, low_weights));
    }
    STOKER_AVX2 __m256i rounded() const {
        return _mm256_srai_epi32(_mm256_add_epi32(_mm256_slli_epi32(high, kLowBits), low), Taps::kBits);
    }
};

// The weights of one pair of taps for four output pixels: 0 and 2 share a vector, as do 1 and 3.
struct alignas(32) SpreadWeights {
    int32_t high[2][8], low[2][8];
};

// `kPairs` is 0 where the number of pairs is known only at run time.
template <int kChannels, int kPairs>
STOKER_AVX2 void resample_rows(const Image& in, int pairs, const int* offsets,
                               const SpreadWeights* all_weights, const Image& out) {
    if (kPairs) pairs = kPairs;
    constexpr char n = kChannels, _ = -128;
    const __m256i first_pair =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, _, n, _, 1, _, n + 1, _, 2, _, n + 2, _, _, _, _, _));
    const __m256i second_pair = _mm256_add_epi8(first_pair, _mm256_set1_epi8(2 * n));
    const __m128i squeeze = kChannels == 3 ? _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, _, _, _, _)
                                           : _mm_setr_epi8(0, 4, 8, 12, _, _, _, _, _, _, _, _, _, _, _, _);
    const int width = out.width;
    for (int y = 0; y < out.height; ++y) {
        const uint8_t* row = in.row(y);
        uint8_t* to = out.row(y);
        if (y + kRowsAhead < in.height) prefetch(in.row(y + kRowsAhead), in.row_bytes());
        const SpreadWeights* weights = all_weights;
        for (int x = 0; x < width; x += 4, weights += pairs) {
            Sums sums[2];
            for (int p = 0; p < pairs; p += 2)
                for (int v = 0; v < 2; ++v) {
                    const uint8_t* from = row + 2 * p * kChannels;
                    const __m256i bytes = load_halves(from + offsets[x + v], from + offsets[x + v + 2]);
                    sums[v].add(_mm256_shuffle_epi8(bytes, first_pair), load32(weights[p].high[v]),
                                load32(weights[p].low[v]));
                    if (p + 1 < pairs)
                        sums[v].add(_mm256_shuffle_epi8(bytes, second_pair), load32(weights[p + 1].high[v]),
                                    load32(weights[p + 1].low[v]));
                }
            const __m256i words = _mm256_packs_epi32(sums[0].rounded(), sums[1].rounded());
            const __m128i bytes =
                _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
            store16(to + x * kChannels, _mm_shuffle_epi8(bytes, squeeze));
        }
    }
}

STOKER_AVX2 void resample_across(const Image& in, const Taps& taps, const Image& out) {
    const int pairs = taps.pairs(), groups = (out.width + 3) / 4;
    std::vector<int> offsets(4 * groups);
    std::vector<SpreadWeights> weights(size_t(groups) * pairs);
    for (int x = 0; x < out.width; ++x) {
        offsets[x] = taps.first[x] * in.channels;
        for (int p = 0; p < pairs; ++p) {
            const WeightPair pair(taps.weights_of(x)[2 * p], taps.weights_of(x)[2 * p + 1]);
            SpreadWeights& spread = weights[size_t(x / 4) * pairs + p];
            std::fill_n(spread.high[x & 1] + 2 * (x & 2), 4, pair.high);
            std::fill_n(spread.low[x & 1] + 2 * (x & 2), 4, pair.low);
        }
    }
    const auto rows = in.channels == 1 ? resample_rows<1, 0>
                      : pairs == 1     ? resample_rows<3, 1>
                      : pairs == 2     ? resample_rows<3, 2>
                      : pairs == 3     ? resample_rows<3, 3>
                      : pairs == 4     ? resample_rows<3, 4>
                                       : resample_rows<3, 0>;
    rows(in, pairs, offsets.data(), weights.data(), out);
}

STOKER_AVX2 void resample_down(const Image& in, const Taps& taps, const Image& out) {
    struct RowPair {
        const uint8_t *a, *b;
        WeightPair weights;
    };
    std::vector<RowPair> pairs;
    const __m256i zero = _mm256_setzero_si256();
    const size_t count = out.row_bytes();
    for (int y = 0, fetched = 0; y < out.height; ++y) {
        for (; fetched < std::min(taps.first[y] + taps.span + kRowsAhead, in.height); ++fetched)
            prefetch(in.row(fetched), count);
        const int32_t* weights = taps.weights_of(y);
        pairs.clear();
        for (int t = 0; t < taps.span; t += 2)
            if (weights[t] || weights[t + 1]) {
                const uint8_t* a = in.row(taps.first[y] + t);
                pairs.push_back({a, t + 1 < taps.span ? a + in.stride : a, {weights[t], weights[t + 1]}});
            }
        uint8_t* to = out.row(y);
        for (size_t i = 0; i < count; i += 32) {
            Sums sums[4];
            for (const RowPair& pair : pairs) {
                const __m256i a = load32(pair.a + i), b = load32(pair.b + i);
                const __m256i left = _mm256_unpacklo_epi8(a, b), right = _mm256_unpackhi_epi8(a, b);
                const __m256i high = _mm256_set1_epi32(pair.weights.high);
                const __m256i low = _mm256_set1_epi32(pair.weights.low);
                sums[0].add(_mm256_unpacklo_epi8(left, zero), high, low);
                sums[1].add(_mm256_unpackhi_epi8(left, zero), high, low);
                sums[2].add(_mm256_unpacklo_epi8(right, zero), high, low);
                sums[3].add(_mm256_unpackhi_epi8(right, zero), high, low);
            }
            const __m256i left = _mm256_packs_epi32(sums[0].rounded(), sums[1].rounded());
            const __m256i right = _mm256_packs_epi32(sums[2].rounded(), sums[3].rounded());
            _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i), _mm256_packus_epi16(left, right));
        }
    }
}

STOKER_AVX2 void mirror(const Image& in, const Image& out) {
    const ptrdiff_t count = in.row_bytes(), run = in.channels == 3 ? 15 : 16;
    if (count < run) return portable_kernels().mirror(in, out);
    const __m128i reverse = in.channels == 3
                                ? _mm_setr_epi8(12, 13, 14, 9, 10, 11, 6, 7, 8, 3, 4, 5, 0, 1, 2, 0)
                                : _mm_setr_epi8(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    const ptrdiff_t last = count - run;
    for (int y = 0; y < in.height; ++y) {
        const uint8_t* from = in.row(y);
        uint8_t* to = out.row(y);
        for (ptrdiff_t i = 0; i < last; i += run)
            store16(to + i, _mm_shuffle_epi8(load16(from + last - i), reverse));
        store16(to + last, _mm_shuffle_epi8(load16(from), reverse));
    }
}

// A scaling for each of eight lanes. `which(lane)` picks it.
struct Lanes {
    __m256 unit, unit_rest, mean, deviation, gain;

    template <class Which>
    STOKER_AVX2 Lanes(const Scaling* scalings, Which which) {
        float values[5][8];
        for (int lane = 0; lane < 8; ++lane) {
            const Scaling& s = scalings[which(lane)];
            values[0][lane] = s.unit, values[1][lane] = s.unit_rest, values[2][lane] = s.mean;
            values[3][lane] = s.deviation, values[4][lane] = s.gain;
        }
        unit = _mm256_loadu_ps(values[0]), unit_rest = _mm256_loadu_ps(values[1]),
        mean = _mm256_loadu_ps(values[2]);
        deviation = _mm256_loadu_ps(values[3]), gain = _mm256_loadu_ps(values[4]);
    }
    STOKER_AVX2 __m256 operator()(__m256i bytes) const {
        const __m256 x = _mm256_cvtepi32_ps(bytes);
        const __m256 centred = _mm256_sub_ps(_mm256_fmadd_ps(x, unit, _mm256_mul_ps(x, unit_rest)), mean);
        const __m256 guess = _mm256_mul_ps(centred, gain);
        return _mm256_fmadd_ps(_mm256_fnmadd_ps(guess, deviation, centred), gain, guess);
    }
};

// Both scaling kernels end a row on a vector that overlaps the one before, so they need 8 pixels a row.
template <bool kStreams>
STOKER_AVX2 void scale_to_planes(const Image& in, const Scaling* scalings, float* out) {
    constexpr char _ = -128;
    const __m256i reds = _mm256_setr_epi8(0, _, _, _, 3, _, _, _, 6, _, _, _, 9, _, _, _,  //
                                          0, _, _, _, 3, _, _, _, 6, _, _, _, 9, _, _, _);
    const int width = in.width, height = in.height;
    for (int c = 0; c < 3; ++c) {
        const Lanes lanes(scalings, [c](int) { return c; });
        for (int y = 0; y < height; ++y, out += width) {
            const uint8_t* row = in.row(y) + c;
            const auto convert = [&](int x) STOKER_AVX2 {
                const __m256i bytes = load_halves(row + 3 * x, row + 3 * x + 12);
                const __m256 values = lanes(_mm256_shuffle_epi8(bytes, reds));
                kStreams ? _mm256_stream_ps(out + x, values) : _mm256_storeu_ps(out + x, values);
            };
            for (int x = 0; x < width - 8; x += 8) convert(x);
            convert(width - 8);
        }
    }
    if (kStreams) _mm_sfence();
}

template <int kChannels>
STOKER_AVX2 void scale_rows(const Image& in, const Scaling* scalings, float* out) {
    const auto from = [=](int start) STOKER_AVX2 {
        return Lanes(scalings, [=](int lane) { return (start + lane) % kChannels; });
    };
    const Lanes lanes[] = {from(0), from(8), from(16)};
    const size_t count = in.row_bytes(), run = 8 * kChannels;
    for (int y = 0; y < in.height; ++y, out += count) {
        const uint8_t* row = in.row(y);
        const auto convert = [&](size_t i) STOKER_AVX2 {
            for (int v = 0; v < kChannels; ++v)
                _mm256_storeu_ps(out + i + 8 * v, lanes[v](_mm256_cvtepu8_epi32(load16(row + i + 8 * v))));
        };
        for (size_t i = 0; i < count - run; i += run) convert(i);
        convert(count - run);
    }
}

void scale_interleaved(const Image& in, const Scaling* scalings, float* out) {
    (in.channels == 3 ? scale_rows<3> : scale_rows<1>)(in, scalings, out);
}

template <auto loop>
struct Vectorised;
template <class Result, class... Arguments, Result (*loop)(Arguments...)>
struct Vectorised<loop> {
    STOKER_AVX2 STOKER_FLATTEN static Result run(Arguments... arguments) { return loop(arguments...); }
};

bool has_avx2() {
#ifdef _MSC_VER
    int basic[4], extended[4];
    __cpuid(basic, 1), __cpuidex(extended, 7, 0);
    constexpr int kFmaAndSavedState = 1 << 12 | 1 << 27, kAvx2AndBmi2 = 1 << 5 | 1 << 8;
    return (basic[2] & kFmaAndSavedState) == kFmaAndSavedState &&
           (extended[1] & kAvx2AndBmi2) == kAvx2AndBmi2 && (_xgetbv(0) & 6) == 6;
#else
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
#endif
}

}  // namespace

const Kernels* avx2_kernels() {
    static const Kernels set = [] {
        Kernels set{};
        set.name = "avx2";
        set.has_avx2 = true;
        set.resample_across = resample_across;
        set.resample_down = resample_down;
        set.mirror = mirror;
        set.scale_to_planes = scale_to_planes<false>;
        set.stream_to_planes = scale_to_planes<true>;
        set.scale_interleaved = scale_interleaved;
        loops::install<Vectorised>(set);
        install_decoding(set);
        return set;
    }();
    static const bool is_supported = has_avx2();
    return is_supported ? &set : nullptr;
}

}  // namespace stoker

#else
const stoker::Kernels* stoker::avx2_kernels() { return nullptr; }
#endif
