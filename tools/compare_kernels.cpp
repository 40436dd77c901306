// Runs random programs and the loops of decoding under the fastest kernels and under the portable ones, and
// compares the bytes.
#include <cstdio>
#include <random>

#include "colour.h"
#include "output.h"
#include "program.h"

using namespace stoker;

namespace {

std::mt19937 generator;

int below(int limit) { return int(generator() % limit); }

std::array<double, kInstructionSize> some_instruction() {
    const auto any = [](int limit, int least = 0) { return double(least + below(limit)); };
    switch (below(17)) {
        case 0:
            return {double(Op::Window), any(20, -10), any(20, -10), any(80, 1), any(80, 1), any(4)};
        case 1:
            return {double(Op::Flip), any(2), any(2)};
        case 2:
            return {any(4, int(Op::Brightness)), any(200) / 100};
        case 3:
            return {double(Op::Hue), any(256)};
        case 4:
            return {double(Op::Grey), below(2) ? 1.0 : 3.0};
        case 5:
            return {double(Op::Transpose)};
        case 6:
            return {double(Op::Blur), any(500) / 100, any(500) / 100};
        case 7:
            return {double(Op::Warp),
                    any(200) / 100,
                    any(200, -100) / 100,
                    any(20, -10),
                    any(200, -100) / 100,
                    any(200) / 100,
                    any(20, -10),
                    any(3),
                    any(256),
                    any(256),
                    any(256),
                    any(60, 1),
                    any(60, 1)};
        case 8:
            return {double(Op::LookUp), 0};
        case 9:
            return {double(Op::Permute), any(3), any(3), any(3)};
        case 10:
            return {double(Op::TensorBlend), any(200) / 100, any(256)};
        case 11:
            return {double(Op::TensorSaturation), any(200) / 100};
        case 12:
            return {double(Op::TensorHue), any(100, -50) / 100, any(2)};
        case 13:
            return {double(Op::TensorGrey)};
        default:
            return {double(Op::Resize), any(90, 1), any(90, 1), any(3), any(3)};
    }
}

Output normalising(int channels) {
    std::vector<float> mean, deviation, table;
    for (int c = 0; c < channels; ++c) {
        mean.push_back(float(below(1000)) / 1000);
        deviation.push_back(float(below(1000) + 1) / 1000);
        for (int v = 0; v < 256; ++v) table.push_back((float(v) / 255 - mean[c]) / deviation[c]);
    }
    return {{reinterpret_cast<uint8_t*>(table.data()), 4 * table.size()},
            channels,
            4,
            below(2) == 0,
            mean,
            deviation};
}

std::vector<uint8_t> some_bytes(size_t count) {
    std::vector<uint8_t> bytes(count);
    std::generate(bytes.begin(), bytes.end(), [] { return below(256); });
    return bytes;
}

// What the loops of decoding make of the random input that `seed` stands for.
std::vector<uint8_t> decoded(const Kernels& set, unsigned seed) {
    generator.seed(seed);
    constexpr size_t kBlocks = 6, kRow = 8 * kBlocks;
    const size_t count = 12 * (1 + below(10));
    const std::vector<uint8_t> a = some_bytes(256), b = some_bytes(256), c = some_bytes(256);
    std::vector<uint8_t> all, out(1024);
    const auto keep = [&](size_t bytes) { all.insert(all.end(), out.begin(), out.begin() + bytes); };

    for (int reduction = 0; reduction < 4; ++reduction) {
        std::array<Block, kBlocks> blocks{};
        std::array<uint16_t, 64> steps;
        for (uint16_t& step : steps) step = uint16_t(1 + below(30));
        const int most = 1 << below(8);  // The largest are beyond any image.
        for (Block& block : blocks) std::generate_n(block.values, 64, [&] { return below(2 * most) - most; });
        std::fill(out.begin(), out.end(), 0);
        if (set.inverse_dct[reduction](blocks.data(), kBlocks, steps.data(), out.data(), kRow))
            keep(8 * kRow);
    }
    set.widen_chroma(&a[1], &b[1], 8, 7, out.data(), count), keep(2 * count);
    set.from_ycbcr(a.data(), b.data(), c.data(), out.data(), count), keep(3 * count);
    set.unfilter(PngFilter(below(5)), 1 + below(4), a.data(), b.data(), out.data(), count), keep(count);

    std::vector<uint8_t> stuffed = a;
    for (int i = 0; i < 6; ++i) std::memcpy(&stuffed[below(255)], "\xff", 2);
    const uint8_t* from = stuffed.data();
    keep(set.copy_stuffed(from, from + stuffed.size(), out.data()));
    all.push_back(uint8_t(from - stuffed.data()));
    return all;
}

}  // namespace

int main() {
    constexpr int kTrials = 3000;
    const std::string_view fastest = available_kernels().front()->name;
    if (fastest == "portable") return std::puts("There are no vector kernels to compare."), 1;

    int by_arithmetic = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
        if (decoded(*available_kernels().front(), trial) != decoded(portable_kernels(), trial))
            return std::printf("Decoding differs in trial %d.\n", trial), 1;
        Scratch source, scratch;
        const Image image = source.fresh({1 + below(120), 1 + below(120), below(3) ? 3 : 1});
        std::generate_n(image.data, image.height * image.stride, [] { return below(256); });
        std::vector<double> instructions;
        for (int count = below(4); count > 0; --count)
            for (const double number : some_instruction()) instructions.push_back(number);
        Program program;
        const std::vector<uint8_t> table = some_bytes(colour::kTableSize);
        program.load(instructions, table, image);
        const auto [height, width, channels] = program.result();
        const Output output = normalising(channels);
        by_arithmetic += output.uses_arithmetic();

        const auto result = [&](std::string_view kernels) {
            use_kernels(kernels);
            std::vector<uint8_t> bytes(size_t(4) * height * width * channels);
            output.write(program.run(image.part(program.needed()), scratch), bytes.data());
            return bytes;
        };
        if (result(fastest) != result("portable")) return std::printf("Trial %d differs.\n", trial), 1;
    }
    std::printf(
        "%s equals portable on %d random decodings and programs, %d of them scaled by vector arithmetic.\n",
        fastest.data(), kTrials, by_arithmetic);
}
