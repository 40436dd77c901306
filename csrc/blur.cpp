#include "blur.h"

#include <cmath>

#include "kernels.h"

namespace stoker {
namespace {

constexpr int kPasses = 3;

// The box with fractional ends whose variance is a pass's share of the Gaussian's (Gwosdek et al., 2011).
// Which steps are floats and which doubles decides the last bit of the weights.
BoxWeights box_for(float deviation) {
    const float variance = deviation * deviation / kPasses;
    const float length = float(std::sqrt(12.0 * variance + 1));
    const float whole = float(std::floor((length - 1.0) / 2));
    const float part =
        (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) * (whole + 1)));
    const float radius = whole + part;
    const uint32_t inner = uint32_t(float(1 << BoxWeights::kBits) / (radius * 2 + 1));
    return {int(radius), inner, ((1u << BoxWeights::kBits) - (2 * int(radius) + 1) * inner) / 2};
}

Image blur_across(const Image& image, BoxWeights box, Scratch& scratch) {
    const size_t count = image.row_bytes(), step = image.channels, margin = (box.radius + 1) * step;
    // Two rows with margins, between which the passes alternate.
    uint8_t* const first = scratch.bytes(2 * (count + 2 * margin)) + margin;
    uint8_t* const lines[] = {first, first + count + 2 * margin};
    const Image out = scratch.fresh(image);
    std::vector<const uint8_t*> taps(box.taps());
    for (int y = 0; y < image.height; ++y) {
        std::memcpy(first, image.row(y), count);
        for (int pass = 0; pass < kPasses; ++pass) {
            uint8_t* line = lines[pass % 2];
            for (size_t i = 0; i < margin; ++i)
                *(line - 1 - i) = *(line - 1 - i + step), line[count + i] = line[count + i - step];
            for (size_t t = 0; t < taps.size(); ++t) taps[t] = line - margin + t * step;
            kernels().box_blur(taps.data(), box, pass + 1 < kPasses ? lines[1 - pass % 2] : out.row(y),
                               count);
        }
    }
    return out;
}

Image blur_down(const Image& image, BoxWeights box, const Image& out) {
    std::vector<const uint8_t*> taps(box.taps());
    for (int y = 0; y < image.height; ++y) {
        for (int t = 0; t < box.taps(); ++t)
            taps[t] = image.row(std::clamp(y - box.radius - 1 + t, 0, image.height - 1));
        kernels().box_blur(taps.data(), box, out.row(y), image.row_bytes());
    }
    return out;
}

}  // namespace

Image gaussian_blur(Image image, float across, float down, Scratch& scratch) {
    if (across > 0) image = blur_across(image, box_for(across), scratch);
    for (int pass = 0; down > 0 && pass < kPasses; ++pass)
        image = blur_down(image, box_for(down), scratch.fresh(image));
    return image;
}

}  // namespace stoker
