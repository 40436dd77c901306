// Resizing, mirroring and scaling on processors that multiply four pairs of bytes into each sum (VNNI) and
// move any byte of a vector anywhere (VBMI): Intel's since Ice Lake, AMD's since Zen 4. All other kernels are
// those of AVX2.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 warns of its own intrinsics.
#endif

#include "avx2.h"

#ifdef STOKER_X86
namespace stoker {
namespace {

using namespace avx2;

// Four neighbouring weights, each cut into three signed bytes, the highest first. No bit is lost.
struct Digits {
    std::array<uint32_t, 3> bytes{};

    Digits(const Taps& taps, int output, int first_tap) {
        for (int t = 0; t < std::min(4, taps.span - first_tap); ++t) {
            const uint32_t digits = (taps.weights_of(output)[first_tap + t] + 0x808080) ^ 0x808080;
            for (int d = 0; d < 3; ++d) bytes[2 - d] |= (digits >> 8 * d & 255) << 8 * t;
        }
    }
};

// Each of 16 lanes has its next four inputs in `inputs[q]`, and `digit(q, d)` are their weights.
template <int kQuads, class Digit>
STOKER_AVX512 STOKER_INLINE __m512i weighted_sums(const __m512i (&inputs)[kQuads], Digit digit) {
    __m512i sums = _mm512_set1_epi32(Taps::kHalf >> 16);
    for (int d = 0; d < 3; ++d) {
        if (d > 0) sums = _mm512_slli_epi32(sums, 8);
        for (int q = 0; q < kQuads; ++q) sums = _mm512_dpbusd_epi32(sums, inputs[q], digit(q, d));
    }
    return _mm512_srai_epi32(sums, Taps::kBits);
}

STOKER_AVX512 STOKER_INLINE __m512i to_bytes(const __m512i (&sums)[4]) {
    return _mm512_packus_epi16(_mm512_packs_epi32(sums[0], sums[1]), _mm512_packs_epi32(sums[2], sums[3]));
}

// What gives 16 bytes of a row: where the inputs of each lie among 64 bytes, and their weights.
template <int kQuads>
struct alignas(64) Group {
    uint32_t places[16], digits[kQuads][3][16];
};

// A cached image comes from main memory, so its rows are asked for this far ahead.
constexpr int kRowsAhead = 8;

// The second-level cache can wait for more lines at once than the first.
STOKER_INLINE void prefetch_to_second_level(const uint8_t* address) {
    _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T1);
}

// False if the inputs of some 16 bytes lie further apart than a vector is long.
template <int kQuads>
STOKER_AVX512 bool resample_rows(const Image& in, const Taps& taps, const Image& out) {
    const int channels = in.channels, count = int(out.row_bytes() + 15) / 16;
    for (int y = 0; y < std::min(kRowsAhead, in.height); ++y)
        for (size_t i = 0; i < in.row_bytes(); i += 64) prefetch_to_second_level(in.row(y) + i);
    std::vector<Group<kQuads>> groups(count);
    std::vector<int> starts(count);
    for (int x = 0, byte = 0; x < out.width; ++x) {
        for (int q = 0; q < kQuads; ++q) {
            const Digits digits(taps, x, 4 * q);
            for (int i = byte; i < byte + channels; ++i)
                for (int d = 0; d < 3; ++d) groups[i / 16].digits[q][d][i % 16] = digits.bytes[d];
        }
        for (int c = 0; c < channels; ++c, ++byte) {
            if (byte % 16 == 0) starts[byte / 16] = taps.first[x] * channels;
            const uint32_t place = taps.first[x] * channels + c - starts[byte / 16];
            if (place + 3 * channels >= 64) return false;
            groups[byte / 16].places[byte % 16] = place * 0x01010101 + channels * 0x03020100;
        }
    }

    const __m512i by_rows = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (int y = 0; y < out.height; y += 4) {
        const uint8_t* from[4];
        uint8_t* to[4];
        for (int r = 0; r < 4; ++r) {
            const int row = std::min(y + r, out.height - 1);
            from[r] = in.row(row), to[r] = out.row(row);
        }
        const ptrdiff_t ahead = y + 4 + kRowsAhead <= in.height ? kRowsAhead * in.stride : 0;
        // Backwards, because the last group of a row spills into the next row.
        for (int g = count - 1; g >= 0; --g) {
            const Group<kQuads>& group = groups[g];
            const int start = starts[g];
            __m512i sums[4];
            for (int r = 0; r < 4; ++r) {
                prefetch_to_second_level(from[r] + ahead + starts[count - 1 - g]);
                __m512i inputs[kQuads];
                for (int q = 0; q < kQuads; ++q)
                    inputs[q] =
                        _mm512_permutexvar_epi8(_mm512_load_si512(group.places),
                                                _mm512_loadu_si512(from[r] + start + 4 * q * channels));
                sums[r] = weighted_sums(inputs, [&](int q, int d) STOKER_AVX512 {
                    return _mm512_load_si512(group.digits[q][d]);
                });
            }
            const __m512i bytes = _mm512_permutexvar_epi32(by_rows, to_bytes(sums));
            store16(to[0] + 16 * g, _mm512_castsi512_si128(bytes));
            store16(to[1] + 16 * g, _mm512_extracti32x4_epi32(bytes, 1));
            store16(to[2] + 16 * g, _mm512_extracti32x4_epi32(bytes, 2));
            store16(to[3] + 16 * g, _mm512_extracti32x4_epi32(bytes, 3));
        }
    }
    return true;
}

template <int kQuads>
STOKER_AVX512 bool resample_columns(const Image& in, const Taps& taps, const Image& out) {
    const size_t count = out.row_bytes();
    for (int y = 0; y < out.height; ++y) {
        const uint8_t* rows[kQuads][4];
        __m512i digits[kQuads][3];
        for (int q = 0; q < kQuads; ++q) {
            for (int t = 0; t < 4; ++t)
                rows[q][t] = in.row(taps.first[y] + std::min(4 * q + t, taps.span - 1));
            const Digits weights(taps, y, 4 * q);
            for (int d = 0; d < 3; ++d) digits[q][d] = _mm512_set1_epi32(int(weights.bytes[d]));
        }
        uint8_t* const to = out.row(y);
        for (size_t i = 0; i < count; i += 64) {
            __m512i inputs[4][kQuads], sums[4];
            for (int q = 0; q < kQuads; ++q) {
                __m512i v[4];
                for (int t = 0; t < 4; ++t) v[t] = _mm512_loadu_si512(rows[q][t] + i);
                for (int half = 0; half < 2; ++half) {
                    const __m512i upper =
                        half ? _mm512_unpackhi_epi8(v[0], v[1]) : _mm512_unpacklo_epi8(v[0], v[1]);
                    const __m512i lower =
                        half ? _mm512_unpackhi_epi8(v[2], v[3]) : _mm512_unpacklo_epi8(v[2], v[3]);
                    inputs[2 * half][q] = _mm512_unpacklo_epi16(upper, lower);
                    inputs[2 * half + 1][q] = _mm512_unpackhi_epi16(upper, lower);
                }
            }
            for (int part = 0; part < 4; ++part)
                sums[part] =
                    weighted_sums(inputs[part], [&](int q, int d) STOKER_AVX512 { return digits[q][d]; });
            _mm512_storeu_si512(to + i, to_bytes(sums));
        }
    }
    return true;
}

STOKER_AVX512 void mirror(const Image& in, const Image& out) {
    const ptrdiff_t channels = in.channels, count = in.row_bytes(), run = 64 / channels * channels;
    if (count < run) return avx2_kernels()->mirror(in, out);
    uint8_t places[64] = {};
    for (int i = 0; i < run; ++i) places[i] = uint8_t(run - (i / channels + 1) * channels + i % channels);
    const __m512i reverse = _mm512_loadu_si512(places);
    const ptrdiff_t last = count - run;
    for (int y = 0; y < in.height; ++y) {
        const uint8_t* from = in.row(y);
        uint8_t* to = out.row(y);
        for (ptrdiff_t i = 0; i < last; i += run)
            _mm512_storeu_si512(to + i,
                                _mm512_permutexvar_epi8(reverse, _mm512_loadu_si512(from + last - i)));
        _mm512_storeu_si512(to + last, _mm512_permutexvar_epi8(reverse, _mm512_loadu_si512(from)));
    }
}

// The arithmetic of the AVX2 kernel, in stores of a whole cache line.
STOKER_AVX512 void stream_to_planes(const Image& in, const Scaling* scalings, float* out) {
    if (in.width % 16 || uintptr_t(out) % 64) return avx2_kernels()->stream_to_planes(in, scalings, out);
    const __m512i reds = _mm512_setr_epi32(0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 36, 39, 42, 45);
    constexpr __mmask64 kLowestBytes = 0x1111111111111111;
    const int width = in.width, height = in.height;
    for (int c = 0; c < 3; ++c) {
        const Scaling& s = scalings[c];
        const __m512 unit = _mm512_set1_ps(s.unit), unit_rest = _mm512_set1_ps(s.unit_rest);
        const __m512 mean = _mm512_set1_ps(s.mean), deviation = _mm512_set1_ps(s.deviation);
        const __m512 gain = _mm512_set1_ps(s.gain);
        for (int y = 0; y < height; ++y) {
            const uint8_t* from = in.row(y) + c;
            for (int x = 0; x < width; x += 16, from += 48, out += 16) {
                const __m512 v = _mm512_cvtepi32_ps(
                    _mm512_maskz_permutexvar_epi8(kLowestBytes, reds, _mm512_loadu_si512(from)));
                const __m512 centred =
                    _mm512_sub_ps(_mm512_fmadd_ps(v, unit, _mm512_mul_ps(v, unit_rest)), mean);
                const __m512 guess = _mm512_mul_ps(centred, gain);
                _mm512_stream_ps(out,
                                 _mm512_fmadd_ps(_mm512_fnmadd_ps(guess, deviation, centred), gain, guess));
            }
        }
    }
    _mm_sfence();
}

using Pass = bool(const Image& in, const Taps& taps, const Image& out);

// `passes[n]` takes up to 4 (n + 1) taps.
bool run_one_of(std::array<Pass*, 4> passes, const Image& in, const Taps& taps, const Image& out) {
    return taps.span <= 16 && passes[(taps.span - 1) / 4](in, taps, out);
}

void resample_across(const Image& in, const Taps& taps, const Image& out) {
    if (!run_one_of({resample_rows<1>, resample_rows<2>, resample_rows<3>, resample_rows<4>}, in, taps, out))
        avx2_kernels()->resample_across(in, taps, out);
}

void resample_down(const Image& in, const Taps& taps, const Image& out) {
    if (!run_one_of({resample_columns<1>, resample_columns<2>, resample_columns<3>, resample_columns<4>}, in,
                    taps, out))
        avx2_kernels()->resample_down(in, taps, out);
}

bool has_avx512() {
#ifdef _MSC_VER
    int extended[4];
    __cpuidex(extended, 7, 0);
    constexpr int kBw = 1 << 30, kVbmiAndVnni = 1 << 1 | 1 << 11;
    return extended[1] & kBw && (extended[2] & kVbmiAndVnni) == kVbmiAndVnni && (_xgetbv(0) & 0xe0) == 0xe0;
#else
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vbmi") &&
           __builtin_cpu_supports("avx512vnni");
#endif
}

}  // namespace

const Kernels* avx512_kernels() {
    static const bool is_supported = avx2_kernels() && has_avx512();
    if (!is_supported) return nullptr;
    static const Kernels set = [] {
        Kernels set = *avx2_kernels();
        set.name = "avx512";
        set.resample_across = resample_across;
        set.resample_down = resample_down;
        set.mirror = mirror;
        set.stream_to_planes = stream_to_planes;
        return set;
    }();
    return &set;
}

}  // namespace stoker

#else
const stoker::Kernels* stoker::avx512_kernels() { return nullptr; }
#endif
