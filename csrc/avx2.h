// What the files of AVX2 kernels share.
#pragma once

#include "kernels.h"

#ifdef STOKER_X86
#include <immintrin.h>

namespace stoker::avx2 {

STOKER_AVX2 inline __m128i load16(const void* at) { return _mm_loadu_si128(static_cast<const __m128i*>(at)); }
STOKER_AVX2 inline __m256i load32(const void* at) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(at));
}
STOKER_AVX2 inline __m256i load_halves(const void* a, const void* b) {
    return _mm256_set_m128i(load16(b), load16(a));
}
STOKER_AVX2 inline void store16(void* at, __m128i bytes) {
    _mm_storeu_si128(static_cast<__m128i*>(at), bytes);
}
STOKER_AVX2 inline void store32(void* at, __m256i bytes) {
    _mm256_storeu_si256(static_cast<__m256i*>(at), bytes);
}

void install_decoding(Kernels& set);

}  // namespace stoker::avx2
#endif
