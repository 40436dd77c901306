#include "resample.h"

#include <cmath>

namespace stoker {
namespace {

double response(Filter filter, double distance) {
    const double x = std::abs(distance);
    if (filter == Filter::Bilinear) return std::max(1 - x, 0.0);
    // Keys' cubic with a = -1/2.
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// The filter, stretched over one axis.
class Axis {
public:
    Axis(int from, int to, Filter filter)
        : length_(from),
          filter_(filter),
          scale_(double(from) / to),
          squeeze_(1 / std::max(scale_, 1.0)),
          reach_(std::max(scale_, 1.0) * (filter == Filter::Bicubic ? 2 : 1)) {}

    int begin(int i) const { return std::max(int(centre(i) - reach_ + 0.5), 0); }
    int end(int i) const { return std::min(int(centre(i) + reach_ + 0.5), length_); }

    // The most inputs that an output has.
    size_t most_inputs() const { return size_t(2 * reach_) + 2; }
    // The weights of output i for `count` inputs from `first` on. Returns their sum, by which they are
    // divided.
    double weigh(int i, int first, int count, double* weights) const {
        const double middle = centre(i);
        double total = 0;
        for (int t = 0; t < count; ++t)
            total += weights[t] = response(filter_, (first + t - middle + 0.5) * squeeze_);
        return total;
    }

private:
    double centre(int i) const { return (i + 0.5) * scale_; }

    int length_;
    Filter filter_;
    double scale_, squeeze_, reach_;
};

// The most fractional bits with which the axis's largest weight fits an int16.
int bits_in_torch(const Axis& axis, int outputs) {
    std::vector<double> weights(axis.most_inputs());
    double largest = 0;
    for (int i = 0; i < outputs; ++i) {
        const int inputs = axis.end(i) - axis.begin(i);
        const double total = axis.weigh(i, axis.begin(i), inputs, weights.data());
        largest = std::max(largest, *std::max_element(weights.begin(), weights.begin() + inputs) / total);
    }
    int bits = Taps::kBits;
    while (std::ldexp(largest, bits) + 0.5 >= 32768) --bits;
    return bits;
}

Taps nearest_taps(int from, int to, int start, int count) {
    Taps taps{.span = 1, .first = {}, .weights = {}};
    // Repeated addition, since at a tie its rounding decides which pixel Pillow takes.
    const double step = double(from) / to;
    double position = step / 2;
    for (int i = 0; i < start + count; ++i, position += step)
        if (i >= start) {
            taps.first.push_back(std::min(int(position), from - 1));
            taps.weights.insert(taps.weights.end(), {1 << Taps::kBits, 0});
        }
    return taps;
}

Taps filtered_taps(int from, int to, int start, int count, Filter filter, Style style) {
    const Axis axis(from, to, filter);
    const int bits = style == Style::Torch ? bits_in_torch(axis, to) : Taps::kBits;
    Taps taps;
    taps.first.resize(count);
    std::vector<int> inputs(count);
    for (int i = 0; i < count; ++i) {
        taps.first[i] = axis.begin(start + i), inputs[i] = axis.end(start + i) - taps.first[i];
        taps.span = std::max(taps.span, inputs[i]);
    }
    const size_t stride = size_t(2) * taps.pairs();
    taps.weights.resize(count * stride);

    const int last_first = axis.end(start + count - 1) - taps.span;
    const double unit = 1 << bits;
    std::vector<double> weights(taps.span);
    for (int i = 0; i < count; ++i) {
        // Windows all have one length, so those at the far edge start early, with zeros.
        const int begin = taps.first[i], length = inputs[i];
        taps.first[i] = std::min(begin, last_first);
        int32_t* fixed = &taps.weights[i * stride + (begin - taps.first[i])];
        const double total = axis.weigh(start + i, begin, length, weights.data());
        for (int t = 0; t < length; ++t)
            fixed[t] = int32_t(weights[t] / total * unit + std::copysign(0.5, weights[t]))
                       << (Taps::kBits - bits);
    }
    return taps;
}

// Turns `start` and `count` from the outputs wanted into the inputs needed, which the taps count from.
Taps plan_axis(int from, int to, int& start, int& count, Filter filter, Style style) {
    if (from == to) return {};
    Taps taps = filter == Filter::Nearest ? nearest_taps(from, to, start, count)
                                          : filtered_taps(from, to, start, count, filter, style);
    start = taps.first.front();
    count = taps.first.back() + taps.span - start;
    for (int& first : taps.first) first -= start;
    return taps;
}

// For an axis that runs the other way. Rounding makes the weights slightly lopsided, so they are not reused.
Taps reversed(Taps taps, int inputs) {
    std::ranges::reverse(taps.first);
    for (int& first : taps.first) first = inputs - first - taps.span;
    std::ranges::reverse(taps.weights);
    if (taps.span % 2)
        std::rotate(taps.weights.begin(), taps.weights.begin() + 1,
                    taps.weights.end());  // The padding goes last.
    return taps;
}

}  // namespace

Resampler::Resampler(Shape from, Shape to, Box wanted, Filter filter, Style style) : needed_(wanted) {
    across_ = plan_axis(from.width, to.width, needed_.left, needed_.width, filter, style);
    down_ = plan_axis(from.height, to.height, needed_.top, needed_.height, filter, style);
    const int lost_rows = from.height - to.height, lost_columns = from.width - to.width;
    down_first_ = style == Style::NewPillow && lost_rows > 0 && lost_rows > 2 * lost_columns;
}

Resampler Resampler::before(Turn turn) const {
    Resampler turned = *this;
    if (turn.across) turned.across_ = reversed(across_, needed_.width);
    if (turn.down) turned.down_ = reversed(down_, needed_.height);
    if (turn.transposed) std::swap(turned.across_, turned.down_), turned.down_first_ = !down_first_;
    return turned;
}

Image Resampler::run(Image image, Scratch& scratch) const {
    for (const bool down : {down_first_, !down_first_}) {
        const Taps& taps = down ? down_ : across_;
        if (taps.size() == 0) continue;
        Shape shape = image;
        (down ? shape.height : shape.width) = taps.size();
        const Image out = scratch.fresh(shape);
        (down ? kernels().resample_down : kernels().resample_across)(image, taps, out);
        image = out;
    }
    return image;
}

}  // namespace stoker
