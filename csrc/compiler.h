// What C++20 has no portable word for.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#ifdef _MSC_VER
#include <intrin.h>
#endif

#if defined(__x86_64__) || defined(_M_X64)
#define STOKER_X86
#endif

#if defined(__GNUC__) || defined(__clang__)
// Lets one function use these instructions. The module still loads on any x86-64 processor.
#define STOKER_AVX2 __attribute__((target("avx2,fma,bmi,bmi2,popcnt")))
#define STOKER_AVX512 \
    __attribute__((target("avx2,fma,bmi,bmi2,popcnt,avx512f,avx512bw,avx512vbmi,avx512vnni")))
#define STOKER_FLATTEN __attribute__((flatten))
#define STOKER_INLINE inline __attribute__((always_inline))
#else
#define STOKER_AVX2
#define STOKER_AVX512
#define STOKER_FLATTEN
#define STOKER_INLINE __forceinline
#endif

namespace stoker {

static_assert(std::endian::native == std::endian::little);

template <class Number>
Number little_endian(const uint8_t* bytes) {
    Number number;
    std::memcpy(&number, bytes, sizeof number);
    return number;
}

template <class Number>
Number big_endian(const uint8_t* bytes) {
    const uint64_t number = little_endian<Number>(bytes);
#ifdef _MSC_VER
    return Number(_byteswap_uint64(number) >> (64 - 8 * sizeof(Number)));
#else
    return Number(__builtin_bswap64(number) >> (64 - 8 * sizeof(Number)));
#endif
}

// The two halves of a 128-bit product, folded into one.
inline uint64_t folded_product(uint64_t a, uint64_t b) {
#ifdef __SIZEOF_INT128__
    const __uint128_t product = __uint128_t(a) * b;
    return uint64_t(product) ^ uint64_t(product >> 64);
#else
    return a * b ^ __umulh(a, b);
#endif
}

inline void prefetch_line([[maybe_unused]] const uint8_t* address) {
#if defined(__GNUC__) || defined(__clang__)
    __builtin_prefetch(address);
#elif defined(STOKER_X86)
    _mm_prefetch(reinterpret_cast<const char*>(address), _MM_HINT_T0);
#endif
}

}  // namespace stoker
