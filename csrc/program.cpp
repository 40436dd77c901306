#include "program.h"

#include <cmath>
#include <stdexcept>

#include "blur.h"
#include "colour.h"

namespace stoker {
namespace {

void require(bool condition, const char* complaint) {
    if (!condition) throw std::invalid_argument(complaint);
}

}  // namespace

Shape checked_shape(int64_t height, int64_t width, int64_t channels) {
    require(channels == 1 || channels == 3, "an image has 1 or 3 channels");
    require(height >= 1 && width >= 1, "an image has at least one pixel");
    require(height <= kMaxSide && width <= kMaxSide && height * width <= kMaxPixels,
            "an image has at most 2^20 pixels a side and 2^29 in all");
    return {int(height), int(width), int(channels)};
}

int Program::Stage::whole_number(int index, int least, int most) const {
    const double value = arguments[index];
    require(least <= value && value <= most && value == int(value), "an argument is out of range");
    return int(value);
}

Colour Program::Stage::colour(int index) const {
    const auto level = [&](int c) { return uint8_t(whole_number(index + c, 0, 255)); };
    return {level(0), level(1), level(2)};
}

double Program::Stage::number(int index, double least, double most) const {
    require(least <= arguments[index] && arguments[index] <= most, "a factor is out of range");
    return arguments[index];
}

Box Program::Stage::window_box() const {
    return {whole_number(0, -kMaxSide, kMaxSide), whole_number(1, -kMaxSide, kMaxSide),
            whole_number(2, 1, kMaxSide), whole_number(3, 1, kMaxSide)};
}

Shape Program::Stage::output_shape() const {
    switch (op) {
        case Op::Window:
            return checked_shape(whole_number(2, 1, kMaxSide), whole_number(3, 1, kMaxSide), in.channels);
        case Op::Resize:
            return checked_shape(whole_number(0, 1, kMaxSide), whole_number(1, 1, kMaxSide), in.channels);
        case Op::Grey:
            return checked_shape(in.height, in.width, whole_number(0, 1, 3));
        case Op::Warp:
            if (arguments[10] == 0) return in;
            return checked_shape(whole_number(10, 1, kMaxSide), whole_number(11, 1, kMaxSide), in.channels);
        case Op::Transpose:
            return {in.width, in.height, in.channels};
        case Op::TensorGrey:
            return {in.height, in.width, 1};
        default:
            return in;
    }
}

Box Program::Stage::input_for_wanted() {
    switch (op) {
        case Op::Window: {
            const Box origin = window_box(), box = wanted.moved(origin.top, origin.left);
            const Box inside = box & Box::whole(in);
            if (inside != box && choice(4, Border::Symmetric) != Border::Constant) return Box::whole(in);
            return inside.empty() ? Box{0, 0, 1, 1} : inside;
        }
        case Op::Resize: {
            const Box box =
                resampler.emplace(in, out, wanted, choice(2, Filter::Bicubic), choice(3, Style::Torch))
                    .needed();
            // The image between the two passes has one side of each.
            checked_shape(box.height, wanted.width, 1), checked_shape(wanted.height, box.width, 1);
            return box;
        }
        case Op::Flip:
            return {arguments[1] ? in.height - wanted.bottom() : wanted.top,
                    arguments[0] ? in.width - wanted.right() : wanted.left, wanted.height, wanted.width};
        case Op::Transpose:
            return {wanted.left, wanted.top, wanted.width, wanted.height};
        case Op::Warp:
        case Op::Blur:
        case Op::Contrast:
        case Op::Sharpness:
        case Op::Autocontrast:
        case Op::Equalize:
            return Box::whole(in);
        default:
            return wanted;
    }
}

Image Program::Stage::run(const Image& image, Scratch& scratch) const {
    switch (op) {
        case Op::Skip:
        case Op::Count:
            break;
        case Op::Window: {
            const Box origin = window_box();
            const Box box = wanted.moved(origin.top - given.top, origin.left - given.left);
            return window(image, box, choice(4, Border::Symmetric), colour(5), scratch);
        }
        case Op::Resize:
            return resampler->run(image, scratch);
        case Op::Flip:
            return flip(image, arguments[0] != 0, arguments[1] != 0, scratch);
        case Op::Warp: {
            Matrix matrix;
            std::copy_n(arguments.begin(), matrix.size(), matrix.begin());
            for (const double entry : matrix) require(std::abs(entry) < 1e12, "a matrix is out of range");
            return warp(image, matrix, out, choice(6, Filter::Bicubic), colour(7), scratch).part(wanted);
        }
        case Op::Brightness:
            return colour::brightness(image, factor(), scratch);
        case Op::Contrast:
            return colour::contrast(image, factor(), scratch).part(wanted);
        case Op::Saturation:
            return colour::saturation(image, factor(), scratch);
        case Op::Sharpness:
            return colour::sharpness(image, factor(), scratch).part(wanted);
        case Op::Hue:
            return colour::hue(image, whole_number(0, -255, 255), scratch);
        case Op::Grey:
            return colour::grey(image, out.channels, scratch);
        case Op::Posterize:
            return colour::posterize(image, whole_number(0, 0, 8), scratch);
        case Op::Solarize:
            require(!std::isnan(arguments[0]), "a threshold is not a number");
            return colour::solarize(image, arguments[0], scratch);
        case Op::Autocontrast:
            return colour::autocontrast(image, scratch).part(wanted);
        case Op::Equalize:
            return colour::equalize(image, scratch).part(wanted);
        case Op::Transpose:
            return transpose(image, scratch);
        case Op::Blur:
            return gaussian_blur(image, float(number(0, 0, kMaxBlurRadius)),
                                 float(number(1, 0, kMaxBlurRadius)), scratch)
                .part(wanted);
        case Op::LookUp:
            return colour::look_up(image, table, scratch);
        case Op::Permute:
            require(std::ranges::max(colour(0)) < 3, "there is no such channel");
            return colour::permute(image, colour(0), scratch);
        case Op::TensorBlend:
            return colour::tensor_blend(image, float(number(1, 0, 255)), factor(), scratch);
        case Op::TensorSaturation:
            return colour::tensor_saturation(image, factor(), scratch);
        case Op::TensorHue:
            return colour::tensor_hue(image, number(0, -0.5, 0.5), arguments[1] != 0, scratch);
        case Op::TensorGrey:
            return colour::tensor_grey(image, scratch);
    }
    return image;
}

void Program::load(std::span<const double> instructions, std::span<const uint8_t> tables, Shape source) {
    stages_.clear();
    result_ = source;
    for (size_t i = 0; i + kInstructionSize <= instructions.size(); i += kInstructionSize) {
        const double code = instructions[i];
        require(0 <= code && code < int(Op::Count) && code == int(code), "there is no such operation");
        if (Op(code) == Op::Skip) continue;
        Stage& stage = stages_.emplace_back();
        stage.op = Op(code);
        std::copy_n(&instructions[i + 1], stage.arguments.size(), stage.arguments.begin());
        if (stage.op == Op::LookUp)
            stage.table = &tables[colour::kTableSize *
                                  stage.whole_number(0, 0, int(tables.size() / colour::kTableSize) - 1)];
        stage.in = result_;
        result_ = stage.out = stage.output_shape();
    }
    needed_ = Box::whole(result_);
    for (auto stage = stages_.rbegin(); stage != stages_.rend(); ++stage) {
        stage->wanted = needed_;
        needed_ = stage->given = stage->input_for_wanted();
    }
}

Image Program::run(Image image, Scratch& scratch, Turn turn) const {
    // Turning a large photo costs more than resizing it, so turns wait for the first resize if they can.
    auto stage = stages_.begin();
    for (; stage != stages_.end(); ++stage) {
        if (stage->op == Op::Transpose)
            turn = {!turn.transposed, turn.down, turn.across};
        else if (stage->op == Op::Flip)
            turn.across ^= stage->arguments[0] != 0, turn.down ^= stage->arguments[1] != 0;
        else if (!stage->only_crops())
            break;
    }
    if (turn && stage != stages_.end() && stage->op == Op::Resize)
        image = (stage++)->resampler->before(turn).run(image, scratch);
    if (turn.transposed) image = transpose(image, scratch);
    image = flip(image, turn.across, turn.down, scratch);
    for (; stage != stages_.end(); ++stage) image = stage->run(image, scratch);
    return image;
}

}  // namespace stoker
