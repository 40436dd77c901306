// Runs random programs under the fastest kernels and under the portable ones, and compares the bytes.
#include <cstdio>
#include <random>

#include "output.h"
#include "program.h"

using namespace stoker;

namespace {

std::mt19937 generator;

int below(int limit) { return int(generator() % limit); }

std::array<double, kInstructionSize> some_instruction() {
    const auto any = [](int limit, int least = 0) { return double(least + below(limit)); };
    switch (below(8)) {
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

}  // namespace

int main() {
    constexpr int kTrials = 3000;
    const std::string_view fastest = available_kernels().front()->name;
    if (fastest == "portable") return std::puts("There are no vector kernels to compare."), 1;

    int by_arithmetic = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
        Scratch source, scratch;
        const Image image = source.fresh({1 + below(120), 1 + below(120), below(3) ? 3 : 1});
        std::generate_n(image.data, image.height * image.stride, [] { return below(256); });
        std::vector<double> instructions;
        for (int count = below(4); count > 0; --count)
            for (const double number : some_instruction()) instructions.push_back(number);
        Program program;
        program.load(instructions, image);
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
    std::printf("%s equals portable on %d random programs, %d of them scaled by vector arithmetic.\n",
                fastest.data(), kTrials, by_arithmetic);
}
