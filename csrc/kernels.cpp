// The portable kernels, which define what the others must give, and the choice among the sets.
#include "kernels.h"

#include <atomic>
#include <stdexcept>

#include "loops.h"

namespace stoker {
namespace {

uint8_t to_byte(int32_t sum) { return uint8_t(std::clamp(sum >> Taps::kBits, 0, 255)); }

void resample_across(const Image& in, const Taps& taps, const Image& out) {
    const int channels = in.channels;
    for (int y = 0; y < out.height; ++y)
        for (int x = 0; x < out.width; ++x) {
            const uint8_t* pixel = in.row(y) + taps.first[x] * channels;
            const int32_t* weights = taps.weights_of(x);
            for (int c = 0; c < channels; ++c) {
                int32_t sum = Taps::kHalf;
                for (int t = 0; t < taps.span; ++t) sum += pixel[t * channels + c] * weights[t];
                out.row(y)[x * channels + c] = to_byte(sum);
            }
        }
}

void resample_down(const Image& in, const Taps& taps, const Image& out) {
    std::vector<int32_t> sums;
    for (int y = 0; y < out.height; ++y) {
        sums.assign(out.row_bytes(), Taps::kHalf);
        for (int t = 0; t < taps.span; ++t) {
            const uint8_t* row = in.row(taps.first[y] + t);
            const int32_t weight = taps.weights_of(y)[t];
            for (size_t i = 0; i < sums.size(); ++i) sums[i] += row[i] * weight;
        }
        std::transform(sums.begin(), sums.end(), out.row(y), to_byte);
    }
}

void mirror(const Image& in, const Image& out) {
    const int channels = in.channels;
    for (int y = 0; y < in.height; ++y)
        for (int x = 0; x < in.width; ++x)
            for (int c = 0; c < channels; ++c)
                out.row(y)[x * channels + c] = in.row(y)[(in.width - 1 - x) * channels + c];
}

template <auto loop>
struct AsWritten {
    static constexpr auto run = loop;
};

std::atomic<const Kernels*> chosen = available_kernels().front();

}  // namespace

const Kernels& portable_kernels() {
    static const Kernels set = [] {
        Kernels set{};
        set.name = "portable";
        set.resample_across = resample_across;
        set.resample_down = resample_down;
        set.mirror = mirror;
        loops::install<AsWritten>(set);
        return set;
    }();
    return set;
}

std::vector<const Kernels*> available_kernels() {
    std::vector<const Kernels*> sets = {avx512_kernels(), avx2_kernels(), neon_kernels(),
                                        &portable_kernels()};
    std::erase(sets, nullptr);
    return sets;
}

const Kernels& kernels() { return *chosen.load(std::memory_order_relaxed); }

void use_kernels(std::string_view name) {
    for (const Kernels* set : available_kernels())
        if (set->name == name) return chosen.store(set);
    throw std::invalid_argument("this processor runs no kernels of that name");
}

}  // namespace stoker
